// Large payloads, each message with a key of its own, timed through the batch API and OpenSSL.
#pragma once

#include <vector>

#include "benchmarks/bench.h"
#include "tests/support/batch.h"

namespace gpussl::test {

constexpr bool IsHmac(int operation) {
  return operation == GPUSSL_HMAC_SHA1 || operation == GPUSSL_HMAC_SHA256;
}

// An engine that is forced onto the device, and an input and an output of each kind of memory.
class Arena {
 public:
  explicit Arena(const Bench& bench);

  [[nodiscard]] gpussl_engine* engine() const { return engine_.get(); }
  // bytes is how much input a workload may have: 1 GiB, times the scale if that is less than 1.
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] size_t room() const { return bytes_ + bytes_ / 16; }
  [[nodiscard]] uint8_t* input(gpussl_memory kind) const { return buffers_[kind][0]; }
  [[nodiscard]] uint8_t* output(gpussl_memory kind) const { return buffers_[kind][1]; }

 private:
  const EnginePtr engine_;
  const size_t bytes_;
  Bytes ordinary_;
  uint8_t* buffers_[3][2] = {};
};

class Workload {
 public:
  Workload(const Bench& bench, const Arena& arena) : bench_(bench), arena_(arena) {}

  // Add puts a message after the last. A record has 16 KiB at most.
  void Add(gpussl_operation operation, size_t length);
  [[nodiscard]] double gigabytes() const { return static_cast<double>(input_size_) / 1e9; }

  // Seconds is the median time from gpussl_submit until gpussl_wait returns. It checks a sample of
  // the outputs, and that the device did all the work unless another engine is given.
  [[nodiscard]] double Seconds(gpussl_memory kind, int runs, gpussl_engine* other = nullptr);
  // OpenSslSeconds is the time that EVP takes for all, judging by a quarter of a second's worth at
  // most.
  [[nodiscard]] double OpenSslSeconds(int threads) const;

 private:
  void CheckSample(gpussl_memory kind) const;

  const Bench& bench_;
  const Arena& arena_;
  std::vector<gpussl_message> messages_;
  std::vector<gpussl_result> results_;
  Bytes keys_;
  size_t input_size_ = 0, output_size_ = 0;
};

}  // namespace gpussl::test
