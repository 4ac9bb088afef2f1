#include "batching/common/system/public_info.h"

#include <openssl/asn1t.h>
#include <openssl/objects.h>
#include <openssl/x509.h>

#include "batching/common/system/der.h"

namespace gpussl {
namespace {

// OpenSSL's own X509_PUBKEY would decode the key as well. The key is a BIT STRING, read as its
// bytes because OpenSSL would drop its last zeros. The first byte counts the unused bits.
struct Info {
  ASN1_STRING* algorithm;
  ASN1_OCTET_STRING* key;
};

// clang-format off
ASN1_SEQUENCE(Info) = {
    ASN1_SIMPLE(Info, algorithm, ASN1_SEQUENCE),
    ASN1_EX_TYPE(ASN1_TFLG_IMPTAG | ASN1_TFLG_UNIVERSAL, V_ASN1_BIT_STRING, Info, key,
                 ASN1_OCTET_STRING),
} ASN1_SEQUENCE_END(Info)
// clang-format on

}  // namespace

PublicParts SplitPublicInfo(std::string_view public_info) {
  const Der<Info, Info_it> info(public_info);
  const std::string_view key = BytesOf(info->key);
  if (!key.starts_with('\0') || info.Bytes() != public_info) RefuseAsDamaged();
  return {std::string(BytesOf(info->algorithm)), std::string(key.substr(1))};
}

std::string ObjectOf(const PublicParts& parts) {
  const Der<X509_ALGOR, X509_ALGOR_it> algorithm(parts.algorithm);
  char text[80];
  if (OBJ_obj2txt(text, sizeof(text), algorithm->algorithm, /*no_name=*/1) <= 0) RefuseAsDamaged();
  return text;
}

std::string JoinPublicInfo(const PublicParts& parts) {
  const Der<Info, Info_it> info;
  SetBytes(info->algorithm, parts.algorithm);
  SetBytes(info->key, '\0' + parts.key);
  return info.Bytes();
}

std::string PublicInfoOf(const EVP_PKEY* key) {
  uint8_t* der = nullptr;
  const int size = i2d_PUBKEY(key, &der);
  const auto release = [](uint8_t* memory) { OPENSSL_free(memory); };
  const std::unique_ptr<uint8_t, decltype(release)> owner(der);
  if (size <= 0) throw std::runtime_error("OpenSSL cannot write this key's public half");
  return {der, der + size};
}

}  // namespace gpussl
