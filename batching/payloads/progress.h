// One AES or HMAC message on its way through, a piece at a time.
#pragma once

#include <memory>

#include "batching/payloads/job.h"
#include "cuda/base/wiped.h"

namespace gpussl::api {

// The device and the CPU take the same tasks, so a message can change sides between two pieces.
// A Progress holds a secret, and its owner keeps the job alive.
class Progress {
 public:
  Progress() = default;
  Progress(const Job& job, size_t index);

  [[nodiscard]] const Job& job() const { return *job_; }
  [[nodiscard]] const gpussl_message& message() const { return job_->payload.messages[index_]; }

  // NextTask takes up to `limit` bytes: whole SHA-1 blocks, and more than any record. The task
  // points to the caller's memory, and holds a secret.
  void NextTask(uint64_t limit, bulk::Task& task);
  [[nodiscard]] uint8_t* output() const;
  [[nodiscard]] bool is_in_place() const { return job_->InputOf(index_) == job_->OutputOf(index_); }
  // FillKey takes zeros.
  void FillKey(bulk::KeyMaterial& key) const;

  // Advance takes the last task's result. It returns true once it has written the message's own.
  bool Advance(const bulk::Result& result);
  void Fail(gpussl_status status) const { job_->payload.results[index_] = {0, status}; }

 private:
  const Job* job_ = nullptr;
  size_t index_ = 0;
  uint64_t done_ = 0;
  uint32_t piece_ = 0;
  bulk::Chain chain_ = {};
};

// A message that waits for its next piece.
struct Pending {
  std::shared_ptr<Job> job;
  Wiped<Progress> progress;
};

}  // namespace gpussl::api
