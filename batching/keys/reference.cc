#include "batching/keys/reference.h"

#include <openssl/pem.h>
#include <openssl/rsa.h>

#include "batching/common/system/text.h"
#include "batching/keys/der_sequence.h"

namespace gpussl {
namespace {

constexpr int kVersion = 1;
constexpr int kMostPrimes = 16;

// OpenSSL's names of digests go into its error messages.
std::string TakeDigest(DerSequence& fields) {
  std::string name = fields.TakeText();
  const auto is_printable = [](char c) { return c > ' ' && c <= '~'; };
  if (name.empty() || name.size() > 50 || !std::ranges::all_of(name, is_printable)) {
    DerSequence::Refuse();
  }
  return name;
}

bool IsOddAndAboveOne(const BIGNUM* number) {
  return BN_is_odd(number) == 1 && BN_cmp(number, BN_value_one()) > 0;
}

bool IsBoundary(std::string_view line, std::string_view start) {
  line = Trim(WithoutByteOrderMark(line));
  return line.starts_with(start) && line.ends_with("-----") &&
         line.substr(start.size(), line.size() - start.size() - 5) == kReferenceLabel;
}

std::string FromBase64(const std::string& text) {
  std::string der(text.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<uint8_t*>(der.data()),
                      reinterpret_cast<const uint8_t*>(text.data()), static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  if (size <= padding) DerSequence::Refuse();
  der.resize(size - padding);
  return der;
}

}  // namespace

std::optional<std::string> ReadReferenceBlock(const std::function<std::string_view()>& next_line) {
  std::string_view line = next_line();
  for (; !IsBoundary(line, "-----BEGIN "); line = next_line()) {
    if (WithoutByteOrderMark(line).starts_with("-----BEGIN ")) {
      while (!line.empty() && !line.starts_with("-----END ")) line = next_line();
      return std::nullopt;
    }
    if (line.empty()) return std::nullopt;
  }
  std::string text;
  for (line = next_line(); !IsBoundary(line, "-----END "); line = next_line()) {
    if (line.empty() || text.size() > 2 * kLargestReference) DerSequence::Refuse();
    text += Trim(line);
  }
  return FromBase64(text);
}

Reference ParseReference(std::string_view der) {
  if (der.size() > kLargestReference) DerSequence::Refuse();
  DerSequence fields(der);
  if (const int version = fields.TakeInteger(1, INT_MAX); version != kVersion) {
    throw std::invalid_argument("its version is " + std::to_string(version) +
                                ", and this gpussl reads only 1; upgrade gpussl");
  }
  Reference reference = {.name = fields.TakeText()};
  const std::string type = fields.TakeText();
  reference.is_pss = type == "RSA-PSS";
  reference.n = fields.TakeBignum();
  reference.e = fields.TakeBignum();
  const int bits = BN_num_bits(reference.n.get());
  reference.primes = fields.TakeInteger(2, kMostPrimes);
  reference.prime_bits = fields.TakeInteger(2, bits);
  if (reference.is_pss && !fields.is_spent()) {
    reference.restrictions = {TakeDigest(fields), TakeDigest(fields),
                              fields.TakeInteger(0, kMostHeldBits / 8)};
  }
  if (!fields.is_spent() || !IsKeyName(reference.name) || (type != "RSA" && !reference.is_pss) ||
      bits < kLeastHeldBits || bits > kMostHeldBits || !IsOddAndAboveOne(reference.n.get()) ||
      !IsOddAndAboveOne(reference.e.get()) || BN_cmp(reference.e.get(), reference.n.get()) >= 0) {
    DerSequence::Refuse();
  }
  return reference;
}

std::string ReferenceInDer(const Reference& reference) {
  DerSequence fields;
  fields.Add(kVersion);
  fields.Add(reference.name);
  fields.Add(reference.is_pss ? "RSA-PSS" : "RSA");
  fields.Add(reference.n.get());
  fields.Add(reference.e.get());
  fields.Add(reference.primes);
  fields.Add(reference.prime_bits);
  if (reference.restrictions) {
    fields.Add(reference.restrictions->digest);
    fields.Add(reference.restrictions->mask_digest);
    fields.Add(reference.restrictions->salt_length);
  }
  return fields.Der();
}

std::string ReferenceInPem(const Reference& reference) {
  const std::string der = ReferenceInDer(reference);
  const OsslPtr<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  if (!memory ||
      PEM_write_bio(memory.get(), kReferenceLabel, "", reinterpret_cast<const uint8_t*>(der.data()),
                    std::ssize(der)) <= 0) {
    throw std::bad_alloc();
  }
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &text));
  return {text, size};
}

}  // namespace gpussl
