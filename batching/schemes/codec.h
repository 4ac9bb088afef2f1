// The caller's half of an operation: the hashing and padding that make a Request of its input, and
// what makes its output of the answer. It needs only the public key, so it is the same wherever the
// private key is.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "batching/common/system/ossl_ptr.h"
#include "batching/schemes/hashes.h"
#include "batching/schemes/request.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// Any thread may use a Codec. Its methods may throw std::bad_alloc, and DeviceError if the system
// has no randomness to give.
class Codec {
 public:
  enum class Task : uint8_t { kSignDigest, kSignMessage, kDecrypt };
  enum class Padding : uint8_t { kNone, kPkcs1, kPss, kX931, kOaep, kTlsPremaster };

  // What the caller asks for.
  struct Wish {
    Task task;
    Padding padding = Padding::kNone;
    const Hash* hash = nullptr;
    std::optional<size_t> salt_bytes;  // Of PSS, unless it is the usual length.
    uint16_t tls_version = 0;          // That a premaster secret must hold.
    bool is_raw = false;               // The signature is not to be in DER.
    size_t input_bytes = 0;
    const Hash* mask_hash = nullptr;  // Of PSS or OAEP, unless it is the usual one.
    std::span<const uint8_t> label;   // Of OAEP.
    // A caller with many inputs keeps a context here for their hashes. Threads that made one for
    // each would contend for OpenSSL's counts of references.
    MdCtxPtr* spare_hash = nullptr;
  };

  // What the key offers.
  struct Traits {
    size_t signature_bytes;  // The most.
    size_t raw_bytes = 0;    // Of a signature that has a raw form beside its DER.
    size_t longest_message = SIZE_MAX;
    bool keeps_answers = false;  // Decode would only copy them.
    bool signs_digests = false;
    bool pads = false;  // It then decrypts too.
    bool is_pss_only = false;
    const Hash* only_hash = nullptr;
  };

  // Secret: both, after a decryption.
  struct Decoded {
    size_t length;
    uint32_t valid = ~0U;  // A mask.
  };

  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }

  // WhyNot says what is wrong with a wish, or returns null. The rest take a wish that has passed.
  [[nodiscard]] const char* WhyNot(const Wish& wish) const;
  // OutputBytes is the room for the caller's output, and at most kLongestOutput.
  [[nodiscard]] virtual size_t OutputBytes(const Wish& /*wish*/) const {
    return traits_.signature_bytes;
  }
  // EncodedBytes is the length of the request's input.
  [[nodiscard]] virtual size_t EncodedBytes(const Wish& wish) const = 0;
  // Encode fills `encoded`, and returns false if the input does not fit the key.
  [[nodiscard]] virtual bool Encode(const Wish& wish, std::span<const uint8_t> input,
                                    std::span<uint8_t> encoded) const = 0;
  [[nodiscard]] virtual Request RequestFor(const Wish& /*wish*/,
                                           std::span<const uint8_t> encoded) const {
    return {.input = encoded};
  }
  // AnswerBytes is the length of the request's output.
  [[nodiscard]] virtual size_t AnswerBytes(const Wish& /*wish*/) const {
    return traits_.signature_bytes;
  }
  // Decode turns `answer`, which it may overwrite, into `output`, which starts as zeros.
  [[nodiscard]] virtual Decoded Decode(const Wish& wish, std::span<uint8_t> answer,
                                       std::span<uint8_t> output) const;

 protected:
  explicit Codec(const Traits& traits) : traits_(traits) {}

  // WhyNotForKey takes a wish that agrees with the traits.
  [[nodiscard]] virtual const char* WhyNotForKey(const Wish& /*wish*/) const { return nullptr; }

 private:
  const Traits traits_;
};

}  // namespace gpussl
