// One message on its way through. AES and HMAC may take it a piece at a time.
#pragma once

#include <memory>

#include "batching/payloads/submission.h"
#include "cuda/base/wiped.h"

namespace gpussl::payloads {

enum class Fate : uint8_t { kOpen, kDone, kFailed, kForCpu };

// The device and the CPU take the same tasks, so a message can change sides between two pieces.
// A Progress holds a secret, and its owner keeps the submission alive.
class Progress {
 public:
  Progress() = default;
  Progress(const Submission& submission, size_t index)
      : submission_(&submission), index_(index), operation_(&OperationOf(message())) {}

  [[nodiscard]] const Submission& submission() const { return *submission_; }
  [[nodiscard]] const gpussl_message& message() const {
    return submission_->payload.messages[index_];
  }
  [[nodiscard]] const Operation& operation() const { return *operation_; }
  // These are where the next piece lies in the caller's memory.
  [[nodiscard]] const uint8_t* input() const;
  [[nodiscard]] uint8_t* output() const;
  [[nodiscard]] bool is_in_place() const { return input() - done_ == output() - written(); }

  [[nodiscard]] Fate fate() const { return fate_; }
  [[nodiscard]] CpuReason why_cpu() const { return why_cpu_; }
  void Finish(const gpussl_result& result) {
    submission_->payload.results[index_] = result;
    fate_ = Fate::kDone;
  }
  void Fail(gpussl_status status) {
    Finish({0, status});
    fate_ = Fate::kFailed;
  }
  // SendToCpu leaves a message alone if it has a fate.
  void SendToCpu(CpuReason reason) {
    if (fate_ != Fate::kOpen) return;
    fate_ = Fate::kForCpu;
    why_cpu_ = reason;
  }

  // NextTask takes up to `limit` bytes: whole blocks of a hash, and more than any record. The task
  // points to the caller's memory, and holds a secret.
  void NextTask(uint64_t limit, bulk::Task& task);
  // FillKey takes zeros.
  void FillKey(bulk::KeyMaterial& key) const;
  // Advance takes the last task's result, and finishes the message after its last piece.
  void Advance(const bulk::Result& result);

 private:
  [[nodiscard]] uint64_t written() const { return operation_->uses_aes ? done_ : 0; }

  const Submission* submission_ = nullptr;
  size_t index_ = 0;
  const Operation* operation_ = nullptr;
  uint64_t done_ = 0;
  uint32_t piece_ = 0;
  bulk::Chain chain_ = {};  // Once there is something done.
  bulk::ChainTail tail_ = {};
  Fate fate_ = Fate::kOpen;
  CpuReason why_cpu_ = {};
};

// A message that waits for its next piece.
struct Pending {
  std::shared_ptr<Submission> submission;
  Wiped<Progress> progress;
};

// FinishBulkOnCpu is an Operation's on_cpu. It throws DeviceError for data on the device.
bool FinishBulkOnCpu(Progress& message, CipherContext& cipher);

}  // namespace gpussl::payloads
