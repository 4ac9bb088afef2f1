#include "batching/pkcs11/mechanisms.h"

#include <algorithm>
#include <cstring>

#include "batching/schemes/eddsa/eddsa.h"
#include "batching/schemes/mldsa/mldsa.h"
#include "batching/schemes/rsa/rsa.h"

namespace gpussl::pkcs11 {
namespace {

using Padding = Codec::Padding;
using Task = Codec::Task;

// Java takes a mechanism that decrypts and cannot encrypt for one that is being retired.
constexpr CK_FLAGS kCipher = CKF_ENCRYPT | CKF_DECRYPT;

constexpr Mechanism kMechanisms[] = {
    {CKM_RSA_X_509, kRsa, CKF_SIGN | kCipher},
    {CKM_RSA_PKCS, kRsa, CKF_SIGN | kCipher, Padding::kPkcs1},
    {CKM_SHA1_RSA_PKCS, kRsa, CKF_SIGN, Padding::kPkcs1, NID_sha1},
    {CKM_SHA224_RSA_PKCS, kRsa, CKF_SIGN, Padding::kPkcs1, NID_sha224},
    {CKM_SHA256_RSA_PKCS, kRsa, CKF_SIGN, Padding::kPkcs1, NID_sha256},
    {CKM_SHA384_RSA_PKCS, kRsa, CKF_SIGN, Padding::kPkcs1, NID_sha384},
    {CKM_SHA512_RSA_PKCS, kRsa, CKF_SIGN, Padding::kPkcs1, NID_sha512},
    {CKM_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss},
    {CKM_SHA1_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss, NID_sha1},
    {CKM_SHA224_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss, NID_sha224},
    {CKM_SHA256_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss, NID_sha256},
    {CKM_SHA384_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss, NID_sha384},
    {CKM_SHA512_RSA_PKCS_PSS, kRsa, CKF_SIGN, Padding::kPss, NID_sha512},
    {CKM_RSA_PKCS_OAEP, kRsa, kCipher, Padding::kOaep},
    {CKM_ECDSA, kEcdsa},
    {.type = CKM_ECDSA_SHA1, .algorithm = kEcdsa, .hash_nid = NID_sha1},
    {.type = CKM_ECDSA_SHA224, .algorithm = kEcdsa, .hash_nid = NID_sha224},
    {.type = CKM_ECDSA_SHA256, .algorithm = kEcdsa, .hash_nid = NID_sha256},
    {.type = CKM_ECDSA_SHA384, .algorithm = kEcdsa, .hash_nid = NID_sha384},
    {.type = CKM_ECDSA_SHA512, .algorithm = kEcdsa, .hash_nid = NID_sha512},
    {CKM_EDDSA, kEddsa},
    {kMldsaMechanism, kMldsa},
    // Java makes no PSS signature, and so no TLS 1.3 with RSA, on a token that lacks the hash.
    {CKM_SHA_1, std::nullopt, CKF_DIGEST},
    {CKM_SHA224, std::nullopt, CKF_DIGEST},
    {CKM_SHA256, std::nullopt, CKF_DIGEST},
    {CKM_SHA384, std::nullopt, CKF_DIGEST},
    {CKM_SHA512, std::nullopt, CKF_DIGEST},
};

// These two are in the order of Hashes().
constexpr CK_ULONG kHashNumbers[kHashes] = {CKM_SHA_1, CKM_SHA224, CKM_SHA256, CKM_SHA384,
                                            CKM_SHA512};
constexpr CK_ULONG kMaskNumbers[kHashes] = {CKG_MGF1_SHA1, CKG_MGF1_SHA224, CKG_MGF1_SHA256,
                                            CKG_MGF1_SHA384, CKG_MGF1_SHA512};

constexpr size_t kLongestContext = 255;
constexpr size_t kLongestLabel = 64 << 10;

void RequireParameter(bool holds) { Require(holds, CKR_MECHANISM_PARAM_INVALID); }

const Hash* HashAmong(std::span<const CK_ULONG, kHashes> numbers, CK_ULONG number) {
  const auto found = std::ranges::find(numbers, number);
  RequireParameter(found != numbers.end());
  return &Hashes()[found - numbers.begin()];
}

// Some bindings pass a structure as bytes, with no care for its alignment.
template <typename Parameters>
Parameters ParametersOf(const CK_MECHANISM& given) {
  RequireParameter(given.pParameter != nullptr && given.ulParameterLen == sizeof(Parameters));
  Parameters parameters;
  std::memcpy(&parameters, given.pParameter, sizeof(parameters));
  return parameters;
}

std::vector<uint8_t> CopyOf(const void* start, CK_ULONG length, size_t most) {
  RequireParameter(length <= most);
  const Bytes bytes =
      ArrayAt(static_cast<const uint8_t*>(start), length, CKR_MECHANISM_PARAM_INVALID);
  return {bytes.begin(), bytes.end()};
}

void ReadPss(const CK_MECHANISM& given, Method& method) {
  const auto pss = ParametersOf<CK_RSA_PKCS_PSS_PARAMS>(given);
  const Hash* const hash = HashAmong(kHashNumbers, pss.hashAlg);
  RequireParameter(method.wish.hash == nullptr || method.wish.hash == hash);
  RequireParameter(pss.sLen <= kMostRsaBits / 8);
  method.wish.hash = hash;
  method.wish.mask_hash = HashAmong(kMaskNumbers, pss.mgf);
  method.wish.salt_bytes = pss.sLen;
}

void ReadOaep(const CK_MECHANISM& given, Method& method) {
  const auto oaep = ParametersOf<CK_RSA_PKCS_OAEP_PARAMS>(given);
  // Many callers name no source for a label that is empty.
  RequireParameter(oaep.source == CKZ_DATA_SPECIFIED ||
                   (oaep.source == 0 && oaep.ulSourceDataLen == 0));
  method.wish.hash = HashAmong(kHashNumbers, oaep.hashAlg);
  method.wish.mask_hash = HashAmong(kMaskNumbers, oaep.mgf);
  method.context = CopyOf(oaep.pSourceData, oaep.ulSourceDataLen, kLongestLabel);
}

// RFC 8032 has no Ed25519ctx with an empty context, and callers mean the pure instance by it.
void ReadEddsa(const CK_MECHANISM& given, Method& method) {
  const auto eddsa = ParametersOf<EddsaParameters>(given);
  method.context = CopyOf(eddsa.context, eddsa.context_bytes, kLongestContext);
  const EddsaInstance instance = eddsa.is_prehashed != CK_FALSE ? EddsaInstance::kPrehash
                                 : method.context.empty()       ? EddsaInstance::kPure
                                                                : EddsaInstance::kContext;
  method.variant = EddsaVariant(instance, static_cast<uint8_t>(method.context.size()));
}

void ReadMldsa(const CK_MECHANISM& given, Method& method) {
  const auto mldsa = ParametersOf<MldsaParameters>(given);
  RequireParameter(mldsa.hedging <= MldsaParameters::kDeterministicRequired);
  method.context = CopyOf(mldsa.context, mldsa.context_bytes, kLongestContext);
  if (mldsa.hedging == MldsaParameters::kDeterministicRequired) {
    method.variant = kMldsaDeterministic;
  }
}

void ReadParameters(const CK_MECHANISM& given, const Mechanism& mechanism, Method& method) {
  if (mechanism.padding == Padding::kPss) return ReadPss(given, method);
  if (mechanism.padding == Padding::kOaep) return ReadOaep(given, method);
  if (given.ulParameterLen == 0) return;
  if (mechanism.algorithm == kEddsa) return ReadEddsa(given, method);
  RequireParameter(mechanism.algorithm == kMldsa);
  ReadMldsa(given, method);
}

}  // namespace

bool Mechanism::Suits(const TokenKey& key) const {
  const Codec::Traits& traits = key.codec().traits();
  const bool has_its_hash =
      traits.only_hash == nullptr || hash_nid == NID_undef || hash_nid == traits.only_hash->nid;
  return algorithm == key.scheme().algorithm && has_its_hash &&
         (!traits.is_pss_only || padding == Padding::kPss);
}

// ML-DSA's sizes are those of its public keys in bytes, and the others' are in bits.
CK_MECHANISM_INFO Mechanism::Info() const {
  if (!algorithm) return {0, 0, functions};
  // The work is the daemon's and not the library's, and some programs pass over any other.
  const CK_FLAGS flags = functions | CKF_HW;
  switch (*algorithm) {
    case kRsa:
      return {kLeastRsaBits, kMostRsaBits, flags};
    case kEcdsa:
      return {256, 521, flags | CKF_EC_F_P | CKF_EC_NAMEDCURVE | CKF_EC_UNCOMPRESS};
    case kEddsa:
      return {255, 255, flags};
    default:
      return {1312, 2592, flags};
  }
}

std::span<const Mechanism> Mechanisms() { return kMechanisms; }

const Mechanism& MechanismOf(CK_MECHANISM_TYPE type) {
  const auto* const found = std::ranges::find(kMechanisms, type, &Mechanism::type);
  Require(found != std::end(kMechanisms), CKR_MECHANISM_INVALID);
  return *found;
}

Codec::Wish Method::WishFor(size_t input_bytes) const {
  Codec::Wish whole = wish;
  whole.input_bytes = input_bytes;
  if (wish.padding == Padding::kOaep) whole.label = context;
  return whole;
}

Method MethodOf(const CK_MECHANISM& given, CK_FLAGS function, const TokenKey& key) {
  const Mechanism& mechanism = MechanismOf(given.mechanism);
  Require((mechanism.functions & function) != 0, CKR_MECHANISM_INVALID);
  Require(mechanism.algorithm == key.scheme().algorithm, CKR_KEY_TYPE_INCONSISTENT);
  Require(mechanism.Suits(key), CKR_MECHANISM_INVALID);

  const Codec::Traits& traits = key.codec().traits();
  const bool hashes = mechanism.hash_nid != NID_undef;
  const Task signing = hashes || !traits.signs_digests ? Task::kSignMessage : Task::kSignDigest;
  Method method = {.wish = {.task = function == CKF_SIGN ? signing : Task::kDecrypt,
                            .padding = mechanism.padding,
                            .is_raw = traits.raw_bytes != 0}};
  if (hashes) method.wish.hash = &*std::ranges::find(Hashes(), mechanism.hash_nid, &Hash::nid);
  ReadParameters(given, mechanism, method);

  // With a hash, whether the key is long enough does not depend on the input.
  if (const Hash* const hash = method.wish.hash) {
    Require(key.codec().WhyNot(method.WishFor(hash->size)) == nullptr,
            given.ulParameterLen != 0 ? CKR_MECHANISM_PARAM_INVALID : CKR_KEY_SIZE_RANGE);
  }
  return method;
}

const Hash& DigestOf(const CK_MECHANISM& given) {
  Require(MechanismOf(given.mechanism).functions == CKF_DIGEST, CKR_MECHANISM_INVALID);
  RequireParameter(given.ulParameterLen == 0);
  return *HashAmong(kHashNumbers, given.mechanism);
}

}  // namespace gpussl::pkcs11
