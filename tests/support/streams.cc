#include "tests/support/streams.h"

#include <openssl/err.h>

namespace gpussl::test {

Bytes FromHex(std::string_view hex) {
  Bytes bytes;
  for (size_t i = 0; i < hex.size(); i += 2) {
    bytes.push_back(static_cast<uint8_t>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16)));
  }
  return bytes;
}

Bytes Join(std::initializer_list<Bytes> parts) {
  Bytes all;
  for (const Bytes& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

CipherPtr FetchAes(const Context& context, size_t key_bytes, const std::string& mode) {
  const std::string name = "AES-" + std::to_string(8 * key_bytes) + "-" + mode;
  CipherPtr cipher(EVP_CIPHER_fetch(context.get(), name.c_str(), nullptr));
  Require(cipher != nullptr, "fetching " + name);
  return cipher;
}

std::optional<Bytes> Aes(const Context& context, const std::string& mode, bool encrypts,
                         bool padded, const Bytes& key, const uint8_t* iv, const Bytes& input) {
  const CipherCtxPtr stream(EVP_CIPHER_CTX_new());
  Bytes output(input.size() + 32);
  int most = 0;
  int last = 0;
  const bool ok = EVP_CipherInit_ex2(stream.get(), FetchAes(context, key.size(), mode).get(),
                                     key.data(), iv, encrypts ? 1 : 0, nullptr) == 1 &&
                  EVP_CIPHER_CTX_set_padding(stream.get(), padded ? 1 : 0) == 1 &&
                  EVP_CipherUpdate(stream.get(), output.data(), &most, input.data(),
                                   static_cast<int>(input.size())) == 1 &&
                  EVP_CipherFinal_ex(stream.get(), &output[most], &last) == 1;
  ERR_clear_error();
  output.resize(most + last);
  return ok ? std::optional(output) : std::nullopt;
}

Bytes CbcOf(const Context& context, const Bytes& key, const Bytes& input) {
  return Aes(context, "CBC", true, true, key, key.data(), input).value();
}

Bytes HmacOf(const Context& context, const Bytes& key, const Bytes& input, const char* digest) {
  Bytes mac(EVP_MAX_MD_SIZE);
  size_t length = 0;
  const uint8_t* const key_bytes =
      key.empty() ? mac.data() : key.data();  // Null would mean no key.
  Require(EVP_Q_mac(context.get(), "HMAC", nullptr, digest, nullptr, key_bytes, key.size(),
                    input.data(), input.size(), mac.data(), mac.size(), &length) != nullptr,
          "HMAC");
  mac.resize(length);
  return mac;
}

}  // namespace gpussl::test
