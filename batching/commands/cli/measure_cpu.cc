#include <openssl/rsa.h>
#include <openssl/ssl.h>

#include <stdexcept>

#include "batching/commands/cli/measure.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/private_context.h"

namespace gpussl {
namespace {

constexpr Duration kBudget = 200ms;

void Require(bool ok) {
  if (!ok) throw std::runtime_error("OpenSSL's default provider failed while it was being timed");
}

using SslPtr = OsslPtr<SSL, SSL_free>;
using SslCtxPtr = OsslPtr<SSL_CTX, SSL_CTX_free>;

SslCtxPtr ServerContext() {
  SslCtxPtr context(SSL_CTX_new_ex(PrivateContext(), nullptr, TLS_server_method()));
  const PkeyPtr key(EVP_PKEY_Q_keygen(PrivateContext(), nullptr, "EC", "P-256"));
  const OsslPtr<X509, X509_free> certificate(X509_new_ex(PrivateContext(), nullptr));
  Require(context && key && certificate &&
          X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0) != nullptr &&
          X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 0) != nullptr &&
          X509_set_pubkey(certificate.get(), key.get()) == 1 &&
          X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0 &&
          SSL_CTX_use_certificate(context.get(), certificate.get()) == 1 &&
          SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1);
  return context;
}

}  // namespace

double RsaSecondsOnCpu(int bits) {
  const PkeyPtr key(EVP_PKEY_Q_keygen(PrivateContext(), nullptr, "RSA", static_cast<size_t>(bits)));
  Require(key != nullptr);
  const PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), key.get(), nullptr));
  Require(context && EVP_PKEY_sign_init(context.get()) == 1);
  std::vector<uint8_t> signature(EVP_PKEY_get_size(key.get()));
  const uint8_t digest[32] = {};
  return MedianSeconds(kBudget, [&] {
    size_t length = signature.size();
    const Time start = Clock::now();
    Require(EVP_PKEY_sign(context.get(), signature.data(), &length, digest, sizeof(digest)) == 1);
    return Clock::now() - start;
  });
}

double HandshakeSecondsOnCpu() {
  const SslCtxPtr servers = ServerContext();
  const SslCtxPtr clients(SSL_CTX_new_ex(PrivateContext(), nullptr, TLS_client_method()));
  for (SSL_CTX* context : {servers.get(), clients.get()}) {
    // The host's configuration may prefer a group that costs ten times as much.
    Require(context != nullptr && SSL_CTX_set1_groups_list(context, "X25519") == 1);
  }
  return MedianSeconds(kBudget, [&] {
    const SslPtr server(SSL_new(servers.get()));
    const SslPtr client(SSL_new(clients.get()));
    BIO* ends[2] = {};
    Require(server && client && BIO_new_bio_pair(&ends[0], 0, &ends[1], 0) == 1);
    SSL_set_bio(server.get(), ends[0], ends[0]);
    SSL_set_bio(client.get(), ends[1], ends[1]);
    Duration spent = {};
    for (int flight = 0; flight < 2; ++flight) {
      SSL_connect(client.get());
      const Time start = Clock::now();
      SSL_accept(server.get());
      spent += Clock::now() - start;
    }
    Require(SSL_is_init_finished(server.get()) == 1);
    return spent;
  });
}

}  // namespace gpussl
