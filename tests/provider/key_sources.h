// Keys made and written through a library context's providers.
#pragma once

#include <openssl/decoder.h>
#include <openssl/encoder.h>

#include "tests/support/evp.h"

namespace gpussl::test {

inline Bytes Encode(const EVP_PKEY* key, const char* format, const char* structure,
                    int selection = EVP_PKEY_KEYPAIR) {
  const OsslPtr<OSSL_ENCODER_CTX, OSSL_ENCODER_CTX_free> encoder(
      OSSL_ENCODER_CTX_new_for_pkey(key, selection, format, structure, nullptr));
  uint8_t* data = nullptr;
  size_t size = 0;
  Require(OSSL_ENCODER_to_data(encoder.get(), &data, &size) == 1, "encoding");
  Bytes bytes(data, data + size);
  OPENSSL_free(data);
  return bytes;
}

inline PkeyPtr Decode(const Context& context, const Bytes& bytes) {
  EVP_PKEY* key = nullptr;
  const OsslPtr<OSSL_DECODER_CTX, OSSL_DECODER_CTX_free> decoder(
      OSSL_DECODER_CTX_new_for_pkey(&key, nullptr, nullptr, nullptr, 0, context.get(), nullptr));
  const uint8_t* data = bytes.data();
  size_t size = bytes.size();
  Require(OSSL_DECODER_from_data(decoder.get(), &data, &size) == 1, "decoding");
  return PkeyPtr(key);
}

inline PkeyPtr Generate(const Context& context, const char* type, const Parameters& options) {
  const PkeyCtxPtr generator(EVP_PKEY_CTX_new_from_name(context.get(), type, nullptr));
  Require(EVP_PKEY_keygen_init(generator.get()) == 1, "starting key generation");
  for (const auto& [name, value] : options) {
    Require(EVP_PKEY_CTX_ctrl_str(generator.get(), name.c_str(), value.c_str()) == 1, name);
  }
  EVP_PKEY* key = nullptr;
  Require(EVP_PKEY_generate(generator.get(), &key) == 1, "key generation");
  return PkeyPtr(key);
}

}  // namespace gpussl::test
