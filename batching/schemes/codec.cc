#include "batching/schemes/codec.h"

#include <algorithm>

namespace gpussl {

const char* Codec::WhyNot(const Wish& wish) const {
  if (!traits_.pads && wish.task == Task::kDecrypt) return "only an RSA key decrypts";
  if (!traits_.pads && wish.padding != Padding::kNone) return "padding is for RSA alone";
  if (traits_.raw_bytes == 0 && wish.is_raw) return "the raw encoding is for ECDSA alone";
  if (traits_.is_pss_only && wish.padding != Padding::kPss) return "an RSA-PSS key is only for PSS";
  if (traits_.only_hash != nullptr && wish.hash != traits_.only_hash) {
    return "the key is restricted to another digest";
  }
  if (!traits_.signs_digests) {
    if (wish.task == Task::kSignDigest) return "this kind of key signs whole messages, not digests";
    if (wish.hash != nullptr) return "this kind of key has its own hash, and takes no digest";
  } else if (wish.task == Task::kSignMessage && wish.hash == nullptr) {
    return "to sign a message, this kind of key needs a digest";
  }
  if (wish.task == Task::kSignMessage && wish.input_bytes > traits_.longest_message) {
    static_assert(kLongestInput == 16 << 20);
    return "the message is longer than this kind of key's limit of 16 MiB";
  }
  return WhyNotForKey(wish);
}

Codec::Decoded Codec::Decode(const Wish& /*wish*/, std::span<uint8_t> answer,
                             std::span<uint8_t> output) const {
  std::ranges::copy(answer, output.begin());
  return {answer.size()};
}

}  // namespace gpussl
