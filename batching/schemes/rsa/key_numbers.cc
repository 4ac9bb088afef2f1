#include "batching/schemes/rsa/key_numbers.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <new>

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

std::optional<CpuReason> WhyUnsupported(const KeyNumbers& numbers) {
  const BIGNUM* const all[] = {numbers.n,        numbers.e,           numbers.prime[0],
                               numbers.prime[1], numbers.exponent[0], numbers.exponent[1],
                               numbers.q_inverse};
  if (numbers.more_primes || std::ranges::count(all, nullptr) != 0) return CpuReason::kKeyPrimes;
  if (!std::ranges::all_of(all, IsPositive)) return CpuReason::kKeyInvalid;

  const int bits = BN_num_bits(numbers.n);
  const int p_bits = BN_num_bits(numbers.prime[0]);
  const int q_bits = BN_num_bits(numbers.prime[1]);
  if (bits < rsa::kMinModulusBits || bits > rsa::kMaxModulusBits ||
      std::max(p_bits, q_bits) > rsa::kMaxPrimeBits) {
    return CpuReason::kKeySize;
  }
  if (BN_num_bits(numbers.e) > 32) return CpuReason::kKeyExponent;
  if (bits > p_bits + q_bits || BN_num_bits(numbers.exponent[0]) > p_bits ||
      BN_num_bits(numbers.exponent[1]) > q_bits || BN_num_bits(numbers.q_inverse) > p_bits) {
    return CpuReason::kKeyInvalid;
  }
  return std::nullopt;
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

void CopyKey(const KeyNumbers& numbers, std::span<uint8_t> key) {
  CopyKey(numbers, *new (key.data()) rsa::PrivateKey);
}

}  // namespace gpussl
