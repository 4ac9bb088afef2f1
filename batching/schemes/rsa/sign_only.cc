#include "batching/schemes/rsa/sign_only.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "batching/schemes/rsa/signatures.h"

namespace gpussl {
namespace {

using Bytes = std::span<const uint8_t>;

// A block passes for PSS by chance only if so many bytes of its mask come out right.
constexpr size_t kLeastPssZeros = 16;

// The commonest come first. The list is never freed, since threads outlast the exit handlers.
const std::vector<SignatureDigest>& KnownDigests() {
  static const auto* const digests = [] {
    auto list = std::make_unique<std::vector<SignatureDigest>>();
    for (const char* name : {"SHA256", "SHA384", "SHA512", "SHA1", "SHA224", "SHA512-256",
                             "SHA512-224", "SHA3-256", "SHA3-384", "SHA3-512", "SHA3-224"}) {
      list->emplace_back(name);
    }
    return list.release();
  }();
  return *digests;
}

// After returns what follows a run of `filler` and then `mark`, or nothing if the mark is absent.
std::optional<Bytes> After(Bytes bytes, uint8_t filler, uint8_t mark) {
  const auto end = std::ranges::find_if(bytes, [filler](uint8_t byte) { return byte != filler; });
  if (end == bytes.end() || *end != mark) return std::nullopt;
  return Bytes(end + 1, bytes.end());
}

bool IsPkcs1(Bytes block, size_t most_free) {
  if (block[0] != 0 || block[1] != 1) return false;
  const std::optional<Bytes> info = After(block.subspan(2), 0xff, 0);
  if (!info) return false;
  const auto fits = [&](const SignatureDigest& digest) {
    return digest.size <= most_free && info->size() == digest.prefix.size() + digest.size &&
           std::ranges::equal(info->first(digest.prefix.size()), digest.prefix);
  };
  return info->size() <= most_free || std::ranges::any_of(KnownDigests(), fits);
}

bool IsX931(Bytes block, size_t most_free) {
  constexpr size_t kTrailer = 2;
  if (block.front() != 0x6b || block.back() != 0xcc) return false;
  const std::optional<Bytes> rest = After(block.subspan(1), 0xbb, 0xba);
  return rest && rest->size() <= most_free + kTrailer;
}

// The hash in the block decides its mask, so only the salt is the caller's free choice.
bool IsPssWith(Bytes encoding, int spare_bits, size_t hash_bytes, const EVP_MD* mask_digest,
               size_t most_free) {
  if (encoding.size() < kLeastPssZeros + hash_bytes + 2) return false;
  const Bytes masked = encoding.first(encoding.size() - hash_bytes - 1);
  std::vector<uint8_t> data(masked.size());
  if (PKCS1_MGF1(data.data(), std::ssize(data), masked.data() + masked.size(),
                 static_cast<long>(hash_bytes), mask_digest) != 0) {
    throw std::bad_alloc();
  }
  for (size_t i = 0; i < data.size(); ++i) data[i] ^= masked[i];
  data[0] &= 0xff >> spare_bits;
  const std::optional<Bytes> salt = After(data, 0, 1);
  return salt && salt->size() <= most_free && data.size() - salt->size() > kLeastPssZeros;
}

bool IsPss(Bytes block, int modulus_bits, size_t most_free) {
  const Bytes encoding = block.last((modulus_bits + 6) / 8);
  const auto spare_bits = static_cast<int>(8 * encoding.size()) - (modulus_bits - 1);
  if (block.back() != 0xbc || (encoding.size() != block.size() && block[0] != 0) ||
      encoding[0] >> (8 - spare_bits) != 0) {
    return false;
  }
  const auto with = [&](const SignatureDigest& hash, const SignatureDigest& mask) {
    return IsPssWith(encoding, spare_bits, hash.size, mask.method.get(), most_free);
  };
  // Nearly all use one digest for both. Some older software masks with SHA-1 whatever it hashes.
  const std::vector<SignatureDigest>& digests = KnownDigests();
  const SignatureDigest& sha1 = digests[3];
  return std::ranges::any_of(digests, [&](const auto& each) { return with(each, each); }) ||
         std::ranges::any_of(std::span(digests).first(3),
                             [&](const auto& each) { return with(each, sha1); });
}

}  // namespace

bool IsSignatureBlock(Bytes block, int modulus_bits) {
  const size_t most_free = block.size() / 4;
  return IsPkcs1(block, most_free) || IsX931(block, most_free) ||
         IsPss(block, modulus_bits, most_free);
}

}  // namespace gpussl
