#include "tests/support/tls_pair.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>

namespace gpussl::test {

TlsPair::TlsPair(const Context& client, const Context& server, const Suite& suite) {
  for (const Side side : {kClient, kServer}) {
    const OsslPtr<SSL_CTX, SSL_CTX_free> context(
        SSL_CTX_new_ex((side == kClient ? client : server).get(), nullptr, TLS_method()));
    SSL_CTX_set_security_level(context.get(), 0);
    SSL_CTX_set_min_proto_version(context.get(), suite.version);
    SSL_CTX_set_max_proto_version(context.get(), suite.version);
    SSL_CTX_set_options(
        context.get(),
        SSL_OP_NO_TICKET | (suite.encrypt_then_mac ? 0 : SSL_OP_NO_ENCRYPT_THEN_MAC));
    Require(SSL_CTX_set_cipher_list(context.get(), suite.name.c_str()) == 1, "choosing a suite");
    ends_[side].reset(SSL_new(context.get()));
    SSL_set_bio(ends_[side].get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (side == kClient ? SSL_set_connect_state : SSL_set_accept_state)(ends_[side].get());
  }
  for (int flight = 0; flight < 5; ++flight) {
    const auto side = static_cast<Side>(flight % 2);
    SSL_do_handshake(ends_[side].get());
    const Bytes wire = Drain(side);
    BIO_write(SSL_get_rbio(ends_[1 - side].get()), wire.data(), static_cast<int>(wire.size()));
  }
  Require(SSL_is_init_finished(ends_[kClient].get()) == 1, "the handshake");
}

Bytes TlsPair::Drain(Side side) {
  BIO* const out = SSL_get_wbio(ends_[side].get());
  Bytes wire(BIO_ctrl_pending(out));
  BIO_read(out, wire.data(), static_cast<int>(wire.size()));
  return wire;
}

Bytes TlsPair::Send(Side side, const Bytes& data) {
  size_t written = 0;
  Require(SSL_write_ex(ends_[side].get(), data.data(), data.size(), &written) == 1, "SSL_write");
  return Drain(side);
}

std::optional<Bytes> TlsPair::Receive(Side side, const Bytes& wire) {
  SSL* const end = ends_[side].get();
  BIO_write(SSL_get_rbio(end), wire.data(), static_cast<int>(wire.size()));
  Bytes data(wire.size() + 1);
  size_t size = 0;
  for (size_t read = 0; SSL_read_ex(end, &data[size], data.size() - size, &read) == 1;) {
    size += read;
  }
  data.resize(size);
  const bool intact = SSL_get_error(end, 0) == SSL_ERROR_WANT_READ;
  ERR_clear_error();
  return intact ? std::optional(data) : std::nullopt;
}

TlsPair::Keys TlsPair::KeysOf(Side side, size_t aes_bytes) const {
  const SSL* const end = ends_[side].get();
  Bytes master(48);
  Bytes randoms(64);
  SSL_SESSION_get_master_key(SSL_get_session(end), master.data(), master.size());
  SSL_get_server_random(end, randoms.data(), 32);
  SSL_get_client_random(end, &randoms[32], 32);
  const std::string label = "key expansion";
  Bytes seed = Join({Bytes(label.begin(), label.end()), randoms});

  const OsslPtr<EVP_KDF, EVP_KDF_free> prf(EVP_KDF_fetch(nullptr, "TLS1-PRF", nullptr));
  const OsslPtr<EVP_KDF_CTX, EVP_KDF_CTX_free> derivation(EVP_KDF_CTX_new(prf.get()));
  char digest[] = "SHA256";
  const OSSL_PARAM params[] = {
      OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, digest, 6),
      OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SECRET, master.data(), master.size()),
      OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SEED, seed.data(), seed.size()), OSSL_PARAM_END};
  Bytes block(40 + 2 * aes_bytes);
  Require(EVP_KDF_derive(derivation.get(), block.data(), block.size(), params) == 1,
          "the key block");
  const uint8_t* const mac = &block[20 * side];
  const uint8_t* const aes = &block[40 + aes_bytes * side];
  return {Bytes(mac, mac + 20), Bytes(aes, aes + aes_bytes)};
}

}  // namespace gpussl::test
