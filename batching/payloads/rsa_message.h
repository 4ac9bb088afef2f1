// One RSA message's way from the caller's input to a block, and from the block's power to the
// output.
#pragma once

#include <span>

#include "batching/payloads/buffers.h"
#include "batching/payloads/job.h"

namespace gpussl::api {

// Every span is as long as the modulus. `spare` is left holding secrets.
class RsaMessage {
 public:
  RsaMessage(const Job& job, size_t index, Buffers& buffers)
      : job_(&job),
        index_(index),
        buffers_(&buffers),
        key_(job.rsa_keys.at(message().rsa_key).get()) {}

  [[nodiscard]] RsaKey& key() const { return *key_; }
  [[nodiscard]] size_t size() const { return key_->modulus.size(); }
  [[nodiscard]] bool has_result() const { return result().status != kUnfinished; }

  // Encode returns false if it has written the result instead: the input cannot be used.
  [[nodiscard]] bool Encode(std::span<uint8_t> encoded, std::span<uint8_t> spare) const;
  // These write the output and the result.
  void Decode(std::span<const uint8_t> encoded, std::span<uint8_t> raised,
              std::span<uint8_t> spare) const;
  void FinishOnCpu(std::span<const uint8_t> encoded, std::span<uint8_t> raised,
                   std::span<uint8_t> spare) const;

 private:
  [[nodiscard]] const gpussl_message& message() const { return job_->payload.messages[index_]; }
  [[nodiscard]] gpussl_result& result() const { return job_->payload.results[index_]; }
  bool Copy(uint8_t* to, const uint8_t* from, size_t size, bulk::Memory callers) const;

  const Job* job_;
  size_t index_;
  Buffers* buffers_;
  RsaKey* key_;
};

}  // namespace gpussl::api
