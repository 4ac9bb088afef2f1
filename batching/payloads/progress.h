// One message on its way through. AES and HMAC may take it a piece at a time.
#pragma once

#include <algorithm>
#include <cstring>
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
      : submission_(&submission), index_(index), operation_(&OperationOf(message())) {
    if (operation_->uses_private_key) key_ = submission.keys.at(message().private_key).get();
  }

  [[nodiscard]] const Submission& submission() const { return *submission_; }
  [[nodiscard]] const gpussl_message& message() const {
    return submission_->payload.messages[index_];
  }
  [[nodiscard]] size_t index() const { return index_; }
  [[nodiscard]] const Operation& operation() const { return *operation_; }
  // key is for an operation that uses a private key.
  [[nodiscard]] EngineKey& key() const { return *key_; }
  // algorithm is what the message is counted under.
  [[nodiscard]] Algorithm algorithm() const {
    return key_ != nullptr ? key_->scheme().algorithm : operation_->algorithm;
  }
  // These are where the next piece lies in the caller's memory.
  [[nodiscard]] const uint8_t* input() const {
    return static_cast<const uint8_t*>(submission_->payload.input) + message().input_offset + done_;
  }
  [[nodiscard]] uint8_t* output() const {
    return static_cast<uint8_t*>(submission_->payload.output) + message().output_offset + written();
  }
  [[nodiscard]] bool is_in_place() const { return input() - done_ == output() - written(); }

  [[nodiscard]] Fate fate() const { return fate_; }
  [[nodiscard]] CpuReason why_cpu() const { return why_cpu_; }
  [[nodiscard]] gpussl_result result() const { return submission_->payload.results[index_]; }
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
  void NextTask(uint64_t limit, bulk::Task& task) {
    const gpussl_message& from = message();
    piece_ = static_cast<uint32_t>(std::min(from.input_length - done_, limit));
    // Field by field: a temporary would double the cost of a short message.
    task.chain = chain_;
    task.tail = tail_;
    if (done_ == 0) std::memcpy(task.chain.word, from.iv, sizeof(from.iv));
    task.length = piece_;
    task.position = operation_->uses_aes ? from.sequence : done_;
    task.input = input();
    task.output = output();
    task.version = from.tls_version;
    task.content_type = from.content_type;
    task.op = operation_->kernel;
    task.resumes = done_ != 0;
    is_last_ = done_ + piece_ == from.input_length;
    task.finishes = is_last_ && Finishes(from);
  }
  // FillKey takes zeros.
  void FillKey(bulk::KeyMaterial& key) const;
  // Advance takes the last task's result, and finishes the message after its last piece.
  void Advance(const bulk::Result& result) {
    if (!is_last_) {
      done_ += piece_;
      chain_ = result.chain;
      tail_ = result.tail;
      return;
    }
    // Whether padding was good is secret until the caller looks.
    const auto verdict = static_cast<uint32_t>(result.end.verdict);
    const auto if_verdict = [verdict](bulk::Verdict is, uint32_t then, uint32_t otherwise) {
      return simt::SelectIfEqual(verdict, static_cast<uint32_t>(is), then, otherwise);
    };
    const uint32_t failure =
        if_verdict(bulk::Verdict::kBadPadding, GPUSSL_BAD_PADDING, GPUSSL_BAD_RECORD);
    const uint32_t status = if_verdict(bulk::Verdict::kGood, GPUSSL_OK, failure);
    const uint32_t is_good = if_verdict(bulk::Verdict::kGood, 1, 0);
    Finish({.length = is_good * written() + result.end.length,
            .status = static_cast<gpussl_status>(status)});
  }

 private:
  [[nodiscard]] uint64_t written() const { return operation_->uses_aes ? done_ : 0; }

  const Submission* submission_ = nullptr;
  size_t index_ = 0;
  const Operation* operation_ = nullptr;
  EngineKey* key_ = nullptr;
  uint64_t done_ = 0;
  uint32_t piece_ = 0;
  bulk::Chain chain_ = {};  // Once there is something done.
  bulk::ChainTail tail_ = {};
  bool is_last_ = false;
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
