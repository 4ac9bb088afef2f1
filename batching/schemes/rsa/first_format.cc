#include "batching/schemes/rsa/first_format.h"

#include <openssl/asn1t.h>
#include <openssl/objects.h>
#include <openssl/rsa.h>
#include <openssl/x509.h>

#include "batching/common/system/der.h"
#include "batching/common/system/public_info.h"

namespace gpussl {
namespace {

struct Fields {
  int32_t version;
  ASN1_UTF8STRING* name;
  ASN1_UTF8STRING* type;
  ASN1_INTEGER* n;
  ASN1_INTEGER* e;
  int32_t primes;
  int32_t prime_bits;
  ASN1_UTF8STRING* digest;
  ASN1_UTF8STRING* mask_digest;
  ASN1_INTEGER* salt_length;
};

struct Numbers {
  ASN1_INTEGER* n;
  ASN1_INTEGER* e;
};

// RSASSA-PSS-params, of RFC 8017. Each is an AlgorithmIdentifier.
struct Restrictions {
  ASN1_STRING* digest;
  ASN1_STRING* mask;
  ASN1_INTEGER* salt_length;
};

// clang-format off
ASN1_SEQUENCE(Fields) = {
    ASN1_EMBED(Fields, version, INT32),
    ASN1_SIMPLE(Fields, name, ASN1_UTF8STRING),
    ASN1_SIMPLE(Fields, type, ASN1_UTF8STRING),
    ASN1_SIMPLE(Fields, n, ASN1_INTEGER),
    ASN1_SIMPLE(Fields, e, ASN1_INTEGER),
    ASN1_EMBED(Fields, primes, INT32),
    ASN1_EMBED(Fields, prime_bits, INT32),
    ASN1_OPT(Fields, digest, ASN1_UTF8STRING),
    ASN1_OPT(Fields, mask_digest, ASN1_UTF8STRING),
    ASN1_OPT(Fields, salt_length, ASN1_INTEGER),
} ASN1_SEQUENCE_END(Fields)

ASN1_SEQUENCE(Numbers) = {
    ASN1_SIMPLE(Numbers, n, ASN1_INTEGER),
    ASN1_SIMPLE(Numbers, e, ASN1_INTEGER),
} ASN1_SEQUENCE_END(Numbers)

ASN1_SEQUENCE(Restrictions) = {
    ASN1_EXP(Restrictions, digest, ASN1_SEQUENCE, 0),
    ASN1_EXP(Restrictions, mask, ASN1_SEQUENCE, 1),
    ASN1_EXP(Restrictions, salt_length, ASN1_INTEGER, 2),
} ASN1_SEQUENCE_END(Restrictions)
    // clang-format on

    using Identifier = Der<X509_ALGOR, X509_ALGOR_it>;

// `type` is that of the parameters: V_ASN1_UNDEF, V_ASN1_NULL, or V_ASN1_SEQUENCE with its DER.
std::string IdentifierOf(int nid, int type, std::string_view sequence = {}) {
  const Identifier identifier;
  ASN1_STRING* const parameters = type == V_ASN1_SEQUENCE ? ASN1_STRING_type_new(type) : nullptr;
  if ((type == V_ASN1_SEQUENCE && parameters == nullptr) ||
      X509_ALGOR_set0(identifier.get(), OBJ_nid2obj(nid), type, parameters) != 1) {
    ASN1_STRING_free(parameters);
    throw std::bad_alloc();
  }
  if (parameters != nullptr) SetBytes(parameters, sequence);
  return identifier.Bytes();
}

std::string DigestNamed(const ASN1_UTF8STRING* name) {
  constexpr std::pair<std::string_view, int> kDigests[] = {{"SHA1", NID_sha1},
                                                           {"SHA2-224", NID_sha224},
                                                           {"SHA2-256", NID_sha256},
                                                           {"SHA2-384", NID_sha384},
                                                           {"SHA2-512", NID_sha512},
                                                           {"SHA2-512/224", NID_sha512_224},
                                                           {"SHA2-512/256", NID_sha512_256}};
  for (const auto& [text, nid] : kDigests) {
    if (name != nullptr && BytesOf(name) == text) return IdentifierOf(nid, V_ASN1_NULL);
  }
  RefuseAsDamaged();
}

void CopyNumber(ASN1_INTEGER* to, const ASN1_INTEGER* from) {
  if (from == nullptr || ASN1_STRING_type(from) != V_ASN1_INTEGER) RefuseAsDamaged();
  SetBytes(to, BytesOf(from));
}

std::string AlgorithmOf(const Fields& fields) {
  const bool is_restricted = fields.digest != nullptr || fields.salt_length != nullptr;
  if (BytesOf(fields.type) == "RSA" && !is_restricted) {
    return IdentifierOf(NID_rsaEncryption, V_ASN1_NULL);
  }
  if (BytesOf(fields.type) != "RSA-PSS") RefuseAsDamaged();
  if (!is_restricted) return IdentifierOf(NID_rsassaPss, V_ASN1_UNDEF);
  const Der<Restrictions, Restrictions_it> restrictions;
  SetBytes(restrictions->digest, DigestNamed(fields.digest));
  SetBytes(restrictions->mask,
           IdentifierOf(NID_mgf1, V_ASN1_SEQUENCE, DigestNamed(fields.mask_digest)));
  CopyNumber(restrictions->salt_length, fields.salt_length);
  return IdentifierOf(NID_rsassaPss, V_ASN1_SEQUENCE, restrictions.Bytes());
}

}  // namespace

FirstReference ParseFirstReference(std::string_view der) {
  const Der<Fields, Fields_it> fields(der);
  if (fields->version != 1) RefuseAsDamaged();
  const Der<Numbers, Numbers_it> numbers;
  CopyNumber(numbers->n, fields->n);
  CopyNumber(numbers->e, fields->e);
  return {std::string(BytesOf(fields->name)),
          JoinPublicInfo({AlgorithmOf(*fields.get()), numbers.Bytes()})};
}

std::string FingerprintedInfo(std::string_view public_info) {
  PublicParts parts = SplitPublicInfo(public_info);
  if (OBJ_obj2nid(Identifier(parts.algorithm)->algorithm) == NID_rsassaPss) {
    parts.algorithm = IdentifierOf(NID_rsaEncryption, V_ASN1_NULL);
  }
  return JoinPublicInfo(parts);
}

}  // namespace gpussl
