#include "batching/schemes/rsa/key_numbers.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "batching/schemes/rsa/rsa.h"

namespace gpussl {
namespace {

static_assert(std::endian::native == std::endian::little);

bool IsPositive(const BIGNUM* x) { return BN_is_negative(x) == 0 && BN_is_zero(x) == 0; }

template <size_t kLimbs>
void CopyLimbs(const BIGNUM* x, uint32_t (&limbs)[kLimbs]) {
  BN_bn2lebinpad(x, reinterpret_cast<unsigned char*>(limbs), sizeof(limbs));
}

}  // namespace

KeyNumbers NumbersOf(const RSA* rsa) {
  return {.n = RSA_get0_n(rsa),
          .e = RSA_get0_e(rsa),
          .prime = {RSA_get0_p(rsa), RSA_get0_q(rsa)},
          .exponent = {RSA_get0_dmp1(rsa), RSA_get0_dmq1(rsa)},
          .q_inverse = RSA_get0_iqmp(rsa),
          .more_primes = RSA_get_multi_prime_extra_count(rsa) > 0};
}

std::optional<CpuReason> WhyUnsupported(const KeyShape& shape) {
  if (shape.primes != 2) return CpuReason::kKeyPrimes;
  if (shape.bits < rsa::kMinModulusBits || shape.bits > rsa::kMaxModulusBits ||
      shape.prime_bits > rsa::kMaxPrimeBits) {
    return CpuReason::kKeySize;
  }
  return shape.exponent_bits > 32 ? std::optional(CpuReason::kKeyExponent) : std::nullopt;
}

std::optional<CpuReason> WhyUnsupported(const KeyNumbers& numbers) {
  const BIGNUM* const all[] = {numbers.n,        numbers.e,           numbers.prime[0],
                               numbers.prime[1], numbers.exponent[0], numbers.exponent[1],
                               numbers.q_inverse};
  if (numbers.more_primes || std::ranges::count(all, nullptr) != 0) return CpuReason::kKeyPrimes;
  if (!std::ranges::all_of(all, IsPositive)) return CpuReason::kKeyInvalid;

  const int bits = BN_num_bits(numbers.n);
  const int p_bits = BN_num_bits(numbers.prime[0]);
  const int q_bits = BN_num_bits(numbers.prime[1]);
  const KeyShape shape = {bits, BN_num_bits(numbers.e), 2, std::max(p_bits, q_bits)};
  if (const auto reason = WhyUnsupported(shape)) return reason;
  if (bits > p_bits + q_bits || BN_num_bits(numbers.exponent[0]) > p_bits ||
      BN_num_bits(numbers.exponent[1]) > q_bits || BN_num_bits(numbers.q_inverse) > p_bits) {
    return CpuReason::kKeyInvalid;
  }
  return std::nullopt;
}

KeyKind KindOf(const KeyShape& shape) {
  if (const auto reason = WhyUnsupported(shape)) return {&RsaSchemeOf(INT_MAX), reason};
  return {&RsaSchemeOf(2 * shape.prime_bits), std::nullopt, shape.prime_bits};
}

KeyKind KindOf(const KeyNumbers& numbers) {
  if (const auto reason = WhyUnsupported(numbers)) return {&RsaSchemeOf(INT_MAX), reason};
  const int prime_bits = std::max(BN_num_bits(numbers.prime[0]), BN_num_bits(numbers.prime[1]));
  return {&RsaSchemeOf(2 * prime_bits), std::nullopt, prime_bits};
}

void CopyKey(const KeyNumbers& numbers, rsa::PrivateKey& key) {
  key.public_exponent = static_cast<uint32_t>(BN_get_word(numbers.e));
  CopyLimbs(numbers.n, key.modulus);
  for (int half = 0; half < 2; ++half) {
    key.prime_bits[half] = BN_num_bits(numbers.prime[half]);
    CopyLimbs(numbers.prime[half], key.prime[half]);
    CopyLimbs(numbers.exponent[half], key.exponent[half]);
  }
  CopyLimbs(numbers.q_inverse, key.q_inverse);
}

}  // namespace gpussl
