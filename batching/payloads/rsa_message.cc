#include "batching/payloads/rsa_message.h"

#include <openssl/err.h>

#include <algorithm>

#include "batching/payloads/rsa_padding.h"
#include "batching/payloads/validation.h"

namespace gpussl::api {

bool RsaMessage::Encode(std::span<uint8_t> encoded, std::span<uint8_t> spare) const {
  const std::span<uint8_t> input = spare.first(message().input_length);
  if (!Copy(input.data(), job_->InputOf(index_), input.size(), job_->places.input)) return false;
  if (EncodeBlock(message(), *key_, input, encoded)) return true;
  result() = {0, GPUSSL_BAD_INPUT};
  return false;
}

void RsaMessage::Decode(std::span<const uint8_t> encoded, std::span<uint8_t> raised,
                        std::span<uint8_t> spare) const {
  const std::span<uint8_t> output = spare.first(OutputSize(message(), key_));
  std::ranges::fill(output, 0);
  const gpussl_result decoded = DecodeBlock(message(), *key_, encoded, raised, output);
  if (Copy(job_->OutputOf(index_), output.data(), output.size(), job_->places.output)) {
    result() = decoded;
  }
}

void RsaMessage::FinishOnCpu(std::span<const uint8_t> encoded, std::span<uint8_t> raised,
                             std::span<uint8_t> spare) const {
  const auto bytes = static_cast<int>(size());
  if (RSA_private_encrypt(bytes, encoded.data(), raised.data(), key_->rsa.get(), RSA_NO_PADDING) ==
      bytes) {
    return Decode(encoded, raised, spare);
  }
  ERR_clear_error();
  result() = {0, GPUSSL_BAD_INPUT};
}

bool RsaMessage::Copy(uint8_t* to, const uint8_t* from, size_t size, bulk::Memory callers) const
    try {
  if (callers == bulk::Memory::kDevice) {
    buffers_->Copy(to, from, size);
  } else {
    std::copy_n(from, size, to);
  }
  return true;
} catch (const DeviceError&) {
  result() = {0, GPUSSL_DEVICE_ERROR};
  return false;
}

}  // namespace gpussl::api
