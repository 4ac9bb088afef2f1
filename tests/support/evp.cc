#include "tests/support/evp.h"

#include <openssl/err.h>
#include <openssl/params.h>

#include <algorithm>
#include <array>
#include <iomanip>

namespace gpussl::test {
namespace {

bool SetAll(EVP_PKEY_CTX* context, const Parameters& parameters) {
  return std::ranges::all_of(parameters, [&](const auto& entry) {
    const auto& [name, value] = entry;
    OSSL_PARAM list[] = {OSSL_PARAM_END, OSSL_PARAM_END};
    // A number is sent as one, also where a name is the usual form.
    int number = static_cast<int>(std::strtol(value.c_str(), nullptr, 10));
    std::string text = value;
    if (name == "oaep-label") {
      list[0] = OSSL_PARAM_construct_octet_string(name.c_str(), text.data(), text.size());
    } else if (std::to_string(number) == value) {
      list[0] = OSSL_PARAM_construct_int(name.c_str(), &number);
    } else {
      list[0] = OSSL_PARAM_construct_utf8_string(name.c_str(), text.data(), 0);
    }
    return EVP_PKEY_CTX_set_params(context, list) == 1;
  });
}

Observed Apply(const Party& party, decltype(EVP_PKEY_sign_init)* init,
               decltype(EVP_PKEY_sign)* operation, const Bytes& input,
               const Parameters& parameters) {
  return Observe(party.key.get(), [&](uint8_t* output, size_t* length) {
    const PkeyCtxPtr context(
        EVP_PKEY_CTX_new_from_pkey(party.context, party.key.get(), party.query));
    if (!context || init(context.get()) != 1 || !SetAll(context.get(), parameters)) return -100;
    const uint8_t nothing = 0;
    return operation(context.get(), output, length, input.empty() ? &nothing : input.data(),
                     input.size());
  });
}

}  // namespace

Observed Observe(EVP_PKEY* key, const std::function<int(uint8_t*, size_t*)>& call) {
  ERR_clear_error();
  Observed observed = {.output = Bytes(EVP_PKEY_get_size(key), 0xa5)};
  size_t length = observed.output.size();
  observed.status = call(observed.output.data(), &length);
  observed.output.resize(observed.status == 1 ? length : 0);
  while (const auto error = ERR_get_error()) {
    observed.errors.emplace_back(ERR_error_string(error, std::array<char, 256>().data()));
  }
  return observed;
}

std::ostream& operator<<(std::ostream& out, const Observed& observed) {
  out << "status " << observed.status << ", " << observed.output.size() << " bytes " << std::hex;
  for (const uint8_t byte : observed.output) out << std::setw(2) << std::setfill('0') << +byte;
  for (const std::string& error : observed.errors) out << "; " << error;
  return out << std::dec;
}

Observed Party::Sign(const Bytes& input, const Parameters& parameters) const {
  return Apply(*this, EVP_PKEY_sign_init, EVP_PKEY_sign, input, parameters);
}

Observed Party::Decrypt(const Bytes& input, const Parameters& parameters) const {
  return Apply(*this, EVP_PKEY_decrypt_init, EVP_PKEY_decrypt, input, parameters);
}

Observed Party::Encrypt(const Bytes& input, const Parameters& parameters) const {
  return Apply(*this, EVP_PKEY_encrypt_init, EVP_PKEY_encrypt, input, parameters);
}

Observed Party::Recover(const Bytes& input, const Parameters& parameters) const {
  return Apply(*this, EVP_PKEY_verify_recover_init, EVP_PKEY_verify_recover, input, parameters);
}

bool Party::Verifies(const Bytes& input, const Bytes& signature,
                     const Parameters& parameters) const {
  const PkeyCtxPtr verifier(EVP_PKEY_CTX_new_from_pkey(context, key.get(), query));
  return EVP_PKEY_verify_init(verifier.get()) == 1 && SetAll(verifier.get(), parameters) &&
         EVP_PKEY_verify(verifier.get(), signature.data(), signature.size(), input.data(),
                         input.size()) == 1;
}

Observed Party::DigestSign(const Bytes& message, const char* digest,
                           const Parameters& parameters) const {
  return Observe(key.get(), [&](uint8_t* output, size_t* length) {
    const MdCtxPtr first(EVP_MD_CTX_new());
    const MdCtxPtr second(EVP_MD_CTX_new());
    const size_t half = message.size() / 2;
    EVP_PKEY_CTX* signer = nullptr;
    if (EVP_DigestSignInit_ex(first.get(), &signer, digest, context, query, key.get(), nullptr) !=
            1 ||
        !SetAll(signer, parameters) ||
        EVP_DigestSignUpdate(first.get(), message.data(), half) != 1 ||
        EVP_MD_CTX_copy_ex(second.get(), first.get()) != 1 ||
        EVP_DigestSignUpdate(second.get(), message.data() + half, message.size() - half) != 1) {
      return -100;
    }
    return EVP_DigestSignFinal(second.get(), output, length);
  });
}

bool SignsCorrectly(const Party& party, const RawKey& raw) {
  const Bytes input = raw.RandomInput();
  const Observed signature = party.Sign(input, {{"pad-mode", "none"}});
  return signature.status == 1 && raw.RaiseToE(signature.output) == input;
}

}  // namespace gpussl::test
