#include "tests/support/plain_ecdsa.h"

#include <openssl/sha.h>

#include <algorithm>

namespace gpussl::test {
namespace {

using PointPtr = OsslPtr<EC_POINT, EC_POINT_free>;

void Append(Bytes& to, std::span<const uint8_t> more) {
  std::ranges::copy(more, std::back_inserter(to));
}

Bytes HalfOf(const Bytes& signature, int half) {
  const auto size = std::ssize(signature) / 2;
  return {signature.begin() + half * size, signature.begin() + (half + 1) * size};
}

}  // namespace

PlainEcdsa::PlainEcdsa(const Scheme& scheme)
    : bytes_(scheme.longest_output / 2),
      group_(EC_GROUP_new_by_curve_name(OBJ_sn2nid(scheme.curve))) {}

Bytes PlainEcdsa::OrderPlus(int offset) const {
  const BignumPtr sum(BN_dup(order()));
  Require((offset < 0 ? BN_sub_word : BN_add_word)(sum.get(), std::abs(offset)) == 1, "adding");
  return ToBytes(sum.get(), bytes_);
}

Bytes PlainEcdsa::Negated(const Bytes& x) const {
  const BignumPtr number = ToNumber(x);
  Require(BN_sub(number.get(), order(), number.get()) == 1, "subtracting");
  return ToBytes(number.get(), bytes_);
}

Bytes PlainEcdsa::Reduced(const Bytes& any) const {
  const BignumPtr number = ToNumber(any);
  Require(BN_nnmod(number.get(), number.get(), order(), context_.get()) == 1, "reducing");
  return ToBytes(number.get(), bytes_);
}

Bytes PlainEcdsa::Truncated(const Bytes& digest) const {
  const size_t kept = std::min(digest.size(), bytes_);
  Bytes number(bytes_ - kept);
  Append(number, std::span(digest).first(kept));
  return number;
}

Bytes PlainEcdsa::Nonce(const Bytes& d, std::span<const uint8_t> seed, int task,
                        const Bytes& digest) const {
  Bytes message = d;
  message.resize(SHA512_CBLOCK);
  Append(message, seed);
  for (int shift = 56; shift >= 0; shift -= 8) message.push_back(int64_t{task} >> shift);
  Append(message, Truncated(digest));
  Bytes hash(SHA512_DIGEST_LENGTH);
  SHA512(message.data(), message.size(), hash.data());
  hash.resize(bytes_ + 16);
  return Reduced(hash);
}

Bytes PlainEcdsa::Solve(const Bytes& d, const Bytes& digest, const Bytes& r,
                        const Bytes& divisor) const {
  const BignumPtr x = ToNumber(r);
  const BignumPtr inverse(
      BN_mod_inverse(nullptr, ToNumber(divisor).get(), order(), context_.get()));
  Require(inverse && BN_mul(x.get(), x.get(), ToNumber(d).get(), context_.get()) == 1 &&
              BN_add(x.get(), x.get(), ToNumber(Truncated(digest)).get()) == 1 &&
              BN_mod_mul(x.get(), x.get(), inverse.get(), order(), context_.get()) == 1,
          "dividing");
  return ToBytes(x.get(), bytes_);
}

Bytes PlainEcdsa::Sign(const Bytes& d, const Bytes& digest, const Bytes& k) const {
  const PointPtr point(EC_POINT_new(group_.get()));
  const BignumPtr x(BN_new());
  Require(EC_POINT_mul(group_.get(), point.get(), ToNumber(k).get(), nullptr, nullptr,
                       context_.get()) == 1 &&
              EC_POINT_get_affine_coordinates(group_.get(), point.get(), x.get(), nullptr,
                                              context_.get()) == 1,
          "multiplying");
  Bytes signature = Reduced(ToBytes(x.get(), bytes_));
  Append(signature, Solve(d, digest, signature, k));
  return signature;
}

Bytes PlainEcdsa::NonceIn(const Bytes& d, const Bytes& digest, const Bytes& signature) const {
  return Solve(d, digest, HalfOf(signature, 0), HalfOf(signature, 1));
}

bool PlainEcdsa::Verifies(const Bytes& d, const Bytes& digest, const Bytes& signature) const {
  const PointPtr point(EC_POINT_new(group_.get()));
  const OsslPtr<EC_KEY, EC_KEY_free> key(EC_KEY_new());
  const OsslPtr<ECDSA_SIG, ECDSA_SIG_free> pair(ECDSA_SIG_new());
  Require(EC_POINT_mul(group_.get(), point.get(), ToNumber(d).get(), nullptr, nullptr,
                       context_.get()) == 1 &&
              EC_KEY_set_group(key.get(), group_.get()) == 1 &&
              EC_KEY_set_public_key(key.get(), point.get()) == 1 &&
              ECDSA_SIG_set0(pair.get(), ToNumber(HalfOf(signature, 0)).release(),
                             ToNumber(HalfOf(signature, 1)).release()) == 1,
          "making a public key");
  return ECDSA_do_verify(digest.data(), static_cast<int>(digest.size()), pair.get(), key.get()) ==
         1;
}

}  // namespace gpussl::test
