// A message for a private key: its way from the caller's input to a request, and from the answer to
// the caller's output. That is the same whether a kernel, the twin or the daemon answers.
#pragma once

#include <array>
#include <span>

#include "batching/payloads/progress.h"

namespace gpussl::payloads {

// Room for any answer, or for any output.
using OutputRoom = std::array<uint8_t, kLongestOutput>;

// The methods throw DeviceError or std::bad_alloc before they write the output.
class KeyMessage {
 public:
  explicit KeyMessage(Progress& message);

  [[nodiscard]] size_t encoded_bytes() const { return codec_.EncodedBytes(wish_); }
  [[nodiscard]] size_t answer_bytes() const { return codec_.AnswerBytes(wish_); }
  [[nodiscard]] Request RequestFor(std::span<const uint8_t> encoded) const {
    return codec_.RequestFor(wish_, encoded);
  }

  // Encode returns false if the input cannot be used.
  [[nodiscard]] bool Encode(std::span<uint8_t> encoded, MdCtxPtr* spare_hash = nullptr) const;
  // Finish writes the output and the result. It leaves secrets in `answer` and `spare`.
  void Finish(std::span<uint8_t> answer, std::span<uint8_t> spare) const;

 private:
  Progress& message_;
  const Codec& codec_;
  const Codec::Wish wish_;
};

// These are for the table of operations.
const char* WhyNotWithKey(const gpussl_message& message, const EngineKey* key);
uint64_t OutputSizeWithKey(const gpussl_message& message, const EngineKey* key);
bool FinishWithTwin(Progress& message, CipherContext& cipher);

}  // namespace gpussl::payloads
