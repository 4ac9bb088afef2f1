#include "tests/support/key_kinds.h"

#include <openssl/decoder.h>
#include <openssl/encoder.h>
#include <openssl/err.h>
#include <openssl/rsa.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>

namespace gpussl::test {
namespace {

using SslPtr = OsslPtr<SSL, SSL_free>;

Bytes NewCertificate(const Party& signer) {
  const OsslPtr<X509, X509_free> made(X509_new_ex(signer.context, nullptr));
  const OsslPtr<X509_NAME, X509_NAME_free> name(X509_NAME_new());
  const MdCtxPtr signing(EVP_MD_CTX_new());
  Require(X509_NAME_add_entry_by_txt(name.get(), "CN", MBSTRING_ASC,
                                     reinterpret_cast<const uint8_t*>("test"), -1, -1, 0) == 1 &&
              X509_set_subject_name(made.get(), name.get()) == 1 &&
              X509_set_issuer_name(made.get(), name.get()) == 1 &&
              X509_gmtime_adj(X509_getm_notBefore(made.get()), -60) != nullptr &&
              X509_gmtime_adj(X509_getm_notAfter(made.get()), 3600) != nullptr &&
              X509_set_pubkey(made.get(), signer.key.get()) == 1 &&
              EVP_DigestSignInit_ex(signing.get(), nullptr, nullptr, signer.context, nullptr,
                                    signer.key.get(), nullptr) == 1 &&
              X509_sign_ctx(made.get(), signing.get()) > 0,
          "making a certificate");
  Bytes der(i2d_X509(made.get(), nullptr));
  uint8_t* to = der.data();
  i2d_X509(made.get(), &to);
  return der;
}

SslPtr NewEnd(const Party& party, const Bytes& certificate, const Handshaking& how) {
  const OsslPtr<SSL_CTX, SSL_CTX_free> settings(
      SSL_CTX_new_ex(party.context, nullptr, TLS_method()));
  SSL_CTX* const context = settings.get();
  Require(context != nullptr, "SSL_CTX_new_ex");
  SSL_CTX_set_security_level(context, 0);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  Require(SSL_CTX_set_max_proto_version(context, how.version) == 1 &&
              SSL_CTX_set1_groups_list(context, how.groups) == 1 &&
              SSL_CTX_use_certificate_ASN1(context, static_cast<int>(certificate.size()),
                                           certificate.data()) == 1 &&
              SSL_CTX_use_PrivateKey(context, party.key.get()) == 1 &&
              X509_STORE_add_cert(SSL_CTX_get_cert_store(context),
                                  SSL_CTX_get0_certificate(context)) == 1,
          "setting up TLS");
  X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_CHECK_SS_SIGNATURE);
  return SslPtr(SSL_new(context));
}

const uint8_t* StartOf(const Bytes& message) {
  static constexpr uint8_t kNothing = 0;
  return message.empty() ? &kNothing : message.data();
}

}  // namespace

std::vector<std::string> KeyKinds() {
  std::vector<std::string> kinds = {"RSA", "RSA_PSS", "P_256", "P_384", "P_521", "ED25519"};
  if (OpenSSL_version_num() >= 0x30500000) {
    kinds.insert(kinds.end(), {"ML_DSA_44", "ML_DSA_65", "ML_DSA_87"});
  }
  return kinds;
}

PkeyPtr NewKey(const Context& context, std::string kind) {
  std::ranges::replace(kind, '_', '-');
  const bool is_curve = kind.starts_with("P-") || kind.starts_with("secp");
  const PkeyCtxPtr maker(
      EVP_PKEY_CTX_new_from_name(context.get(), is_curve ? "EC" : kind.c_str(), nullptr));
  EVP_PKEY* key = nullptr;
  Require(
      maker && EVP_PKEY_keygen_init(maker.get()) == 1 &&
          (!is_curve || EVP_PKEY_CTX_set_group_name(maker.get(), kind.c_str()) == 1) &&
          (!kind.starts_with("RSA") || EVP_PKEY_CTX_set_rsa_keygen_bits(maker.get(), 1024) == 1) &&
          EVP_PKEY_generate(maker.get(), &key) == 1,
      "generating " + kind);
  return PkeyPtr(key);
}

std::string TakeErrors() {
  std::string text;
  const auto append = [](const char* line, size_t size, void* to) {
    static_cast<std::string*>(to)->append(line, size);
    return 1;
  };
  ERR_print_errors_cb(append, &text);
  return text;
}

std::string Encode(const EVP_PKEY* key, int selection, const char* form, const char* structure) {
  const OsslPtr<OSSL_ENCODER_CTX, OSSL_ENCODER_CTX_free> encoder(
      OSSL_ENCODER_CTX_new_for_pkey(key, selection, form, structure, nullptr));
  uint8_t* data = nullptr;
  size_t size = 0;
  if (OSSL_ENCODER_to_data(encoder.get(), &data, &size) != 1) return TakeErrors();
  std::string text(data, data + size);
  OPENSSL_free(data);
  return text;
}

PkeyPtr Decode(const Context& context, const std::string& bytes, const char* form,
               const char* structure, const char* type) {
  EVP_PKEY* key = nullptr;
  const OsslPtr<OSSL_DECODER_CTX, OSSL_DECODER_CTX_free> decoder(OSSL_DECODER_CTX_new_for_pkey(
      &key, form, structure, type, EVP_PKEY_KEYPAIR, context.get(), nullptr));
  const auto* at = reinterpret_cast<const uint8_t*>(bytes.data());
  size_t left = bytes.size();
  OSSL_DECODER_from_data(decoder.get(), &at, &left);
  return PkeyPtr(key);
}

Observed SignWhole(const Party& party, const Bytes& message, const OSSL_PARAM* params) {
  return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
    const MdCtxPtr context(EVP_MD_CTX_new());
    if (EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, party.context, party.query,
                              party.key.get(), params) != 1) {
      return -100;
    }
    return EVP_DigestSign(context.get(), output, length, StartOf(message), message.size());
  });
}

bool VerifiesWhole(const Party& party, const Bytes& message, const Bytes& signature,
                   const OSSL_PARAM* params) {
  const MdCtxPtr context(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit_ex(context.get(), nullptr, nullptr, party.context, party.query,
                                 party.key.get(), params) == 1 &&
         EVP_DigestVerify(context.get(), signature.data(), signature.size(), StartOf(message),
                          message.size()) == 1;
}

std::string Handshake(const Party& client, const Party& server, const Party& signer,
                      const Handshaking& how) {
  const Bytes certificate = NewCertificate(signer);
  const std::array ends = {NewEnd(client, certificate, how), NewEnd(server, certificate, how)};
  BIO* wires[2] = {};
  Require(BIO_new_bio_pair(&wires[0], 1 << 16, &wires[1], 1 << 16) == 1, "BIO_new_bio_pair");
  for (const int side : {0, 1}) SSL_set_bio(ends[side].get(), wires[side], wires[side]);
  for (int round = 0; round < 5; ++round) {
    const bool has_connected = SSL_connect(ends[0].get()) == 1;
    if (SSL_accept(ends[1].get()) == 1 && has_connected) return TakeErrors();
  }
  return "the handshake failed: " + TakeErrors();
}

}  // namespace gpussl::test
