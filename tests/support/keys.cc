#include "tests/support/keys.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/rand.h>

#include <future>
#include <mutex>
#include <stdexcept>

namespace gpussl::test {
namespace {

using BnCtxPtr = OsslPtr<BN_CTX, BN_CTX_free>;

BignumPtr Word(uint64_t value) {
  BignumPtr number(BN_new());
  BN_set_word(number.get(), value);
  return number;
}

BignumPtr LessOne(const BIGNUM* x) {
  BignumPtr less(BN_dup(x));
  BN_sub_word(less.get(), 1);
  return less;
}

BignumPtr Times(const BIGNUM* x, const BIGNUM* y) {
  BignumPtr product(BN_new());
  BN_mul(product.get(), x, y, BnCtxPtr(BN_CTX_new()).get());
  return product;
}

BignumPtr Inverse(const BIGNUM* x, const BIGNUM* modulus) {
  return BignumPtr(BN_mod_inverse(nullptr, x, modulus, BnCtxPtr(BN_CTX_new()).get()));
}

}  // namespace

void Require(bool ok, const std::string& what) {
  if (ok) return;
  std::string message = what + " failed";
  while (const auto error = ERR_get_error()) {
    message += std::string("; ") + ERR_error_string(error, nullptr);
  }
  throw std::runtime_error(message);
}

Bytes RandomBytes(size_t size) {
  Bytes bytes(size);
  Require(RAND_bytes(bytes.data(), static_cast<int>(size)) == 1, "RAND_bytes");
  return bytes;
}

Bytes ToBytes(const BIGNUM* number, size_t size) {
  Bytes bytes(size);
  Require(BN_bn2binpad(number, bytes.data(), static_cast<int>(size)) >= 0, "BN_bn2binpad");
  return bytes;
}

BignumPtr ToNumber(const Bytes& bytes) {
  return BignumPtr(BN_bin2bn(bytes.data(), static_cast<int>(bytes.size()), nullptr));
}

BignumPtr RandomPrime(int bits, uint64_t e) {
  BignumPtr prime(BN_new());
  do {
    ERR_clear_error();
    Require(BN_generate_prime_ex(prime.get(), bits, 0, nullptr, nullptr, nullptr) == 1, "a prime");
  } while (!Inverse(Word(e).get(), LessOne(prime.get()).get()));
  return prime;
}

RawKey RawKey::FromPrimes(const BIGNUM* p, const BIGNUM* q, uint64_t e) {
  RawKey key;
  key.Set("n", Times(p, q));
  key.Set("e", Word(e));
  key.Set("d", Inverse(key.Get("e"), Times(LessOne(p).get(), LessOne(q).get()).get()));
  key.Set(OSSL_PKEY_PARAM_RSA_FACTOR1, BignumPtr(BN_dup(p)));
  key.Set(OSSL_PKEY_PARAM_RSA_FACTOR2, BignumPtr(BN_dup(q)));
  key.Set(OSSL_PKEY_PARAM_RSA_EXPONENT1, Inverse(key.Get("e"), LessOne(p).get()));
  key.Set(OSSL_PKEY_PARAM_RSA_EXPONENT2, Inverse(key.Get("e"), LessOne(q).get()));
  key.Set(OSSL_PKEY_PARAM_RSA_COEFFICIENT1, Inverse(q, p));
  return key;
}

RawKey RawKey::Generate(int p_bits, int q_bits, uint64_t e) {
  return FromPrimes(RandomPrime(p_bits, e).get(), RandomPrime(q_bits, e).get(), e);
}

const RawKey& RawKey::OfSize(int bits) {
  static std::mutex mutex;
  static auto& keys = *new std::map<int, RawKey>;
  const std::lock_guard lock(mutex);
  if (!keys.contains(bits)) keys.emplace(bits, Generate(bits - bits / 2, bits / 2));
  return keys.at(bits);
}

std::vector<RawKey> RawKey::Many(int bits, size_t count) {
  size_t needed = 2;
  while (needed * (needed - 1) / 2 < count) ++needed;
  std::vector<std::future<BignumPtr>> searches(needed);
  for (auto& search : searches) {
    search = std::async(std::launch::async, RandomPrime, bits / 2, 65537);
  }

  std::vector<BignumPtr> primes;
  std::vector<RawKey> keys;
  for (auto& search : searches) {
    BignumPtr fresh = search.get();
    for (size_t i = 0; i < primes.size() && keys.size() < count; ++i) {
      keys.push_back(FromPrimes(fresh.get(), primes[i].get()));
    }
    primes.push_back(std::move(fresh));
  }
  return keys;
}

const BIGNUM* RawKey::Get(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : found->second.get();
}

size_t RawKey::bytes() const { return BN_num_bytes(Get("n")); }

KeyNumbers RawKey::numbers() const {
  return {.n = Get("n"),
          .e = Get("e"),
          .prime = {Get(OSSL_PKEY_PARAM_RSA_FACTOR1), Get(OSSL_PKEY_PARAM_RSA_FACTOR2)},
          .exponent = {Get(OSSL_PKEY_PARAM_RSA_EXPONENT1), Get(OSSL_PKEY_PARAM_RSA_EXPONENT2)},
          .q_inverse = Get(OSSL_PKEY_PARAM_RSA_COEFFICIENT1)};
}

PkeyPtr RawKey::Import(OSSL_LIB_CTX* context, const char* type) const {
  const OsslPtr<OSSL_PARAM_BLD, OSSL_PARAM_BLD_free> builder(OSSL_PARAM_BLD_new());
  for (const auto& [name, value] : values_) {
    OSSL_PARAM_BLD_push_BN(builder.get(), name.c_str(), value.get());
  }
  const OsslPtr<OSSL_PARAM, OSSL_PARAM_free> params(OSSL_PARAM_BLD_to_param(builder.get()));
  const PkeyCtxPtr maker(EVP_PKEY_CTX_new_from_name(context, type, nullptr));
  EVP_PKEY* key = nullptr;
  Require(maker && EVP_PKEY_fromdata_init(maker.get()) == 1 &&
              EVP_PKEY_fromdata(maker.get(), &key, EVP_PKEY_KEYPAIR, params.get()) == 1,
          "EVP_PKEY_fromdata");
  return PkeyPtr(key);
}

Bytes RawKey::RandomInput() const {
  const BignumPtr input(BN_new());
  BN_rand_range(input.get(), Get("n"));
  return ToBytes(input.get(), bytes());
}

std::vector<Bytes> RawKey::EdgeInputs() const {
  const auto [p, q] = numbers().prime;
  const auto encode = [this](const BignumPtr& x) { return ToBytes(x.get(), bytes()); };
  Bytes short_result = RandomInput();
  std::fill_n(short_result.begin(), 9, 0);
  return {encode(Word(0)),
          encode(Word(1)),
          encode(LessOne(Get("n"))),
          ToBytes(q, bytes()),
          encode(Times(p, LessOne(q).get())),
          RaiseToE(encode(Word(2))),
          RaiseToE(short_result)};
}

Bytes RawKey::Raise(const Bytes& input, const char* exponent) const {
  const BignumPtr result(BN_new());
  Require(BN_mod_exp(result.get(), ToNumber(input).get(), Get(exponent), Get("n"),
                     BnCtxPtr(BN_CTX_new()).get()) == 1,
          "BN_mod_exp");
  return ToBytes(result.get(), bytes());
}

}  // namespace gpussl::test
