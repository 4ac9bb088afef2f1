#include "provider/wrapped/signer.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/params.h>

#include <vector>

#include "provider/dispatch.h"

namespace gpussl {

bool StockSignature::Get(OSSL_PARAM* request) const {
  auto* const get = Find<OSSL_FUNC_signature_get_ctx_params_fn>(algorithm->table,
                                                                OSSL_FUNC_SIGNATURE_GET_CTX_PARAMS);
  return get != nullptr && get(context, request) == 1;
}

const OSSL_PARAM* StockSignature::Taken(const OSSL_PARAM* params, const char* name) const {
  const OSSL_PARAM* const given = OSSL_PARAM_locate_const(params, name);
  if (given == nullptr) return nullptr;
  auto* const list = Find<OSSL_FUNC_signature_settable_ctx_params_fn>(
      algorithm->table, OSSL_FUNC_SIGNATURE_SETTABLE_CTX_PARAMS);
  const bool is_known =
      list != nullptr &&
      OSSL_PARAM_locate_const(list(context, instance->default_context), name) != nullptr;
  return is_known ? given : nullptr;
}

Signer::Signer(const WrappedKey& key)
    : key_(key), scheme_(key.held ? key.held->scheme() : *key.own.SchemeWithKernel()) {
  room_ = key.room;
  if (room_ != 0) return;
  OSSL_PARAM request[] = {OSSL_PARAM_size_t(OSSL_PKEY_PARAM_MAX_SIZE, &room_), OSSL_PARAM_END};
  if (key.stock->get_params(key.stock_key.get(), request) != 1) throw std::bad_alloc();
  key.room = room_;
}

Signer::Signed Signer::Fail(int reason, const char* why) const {
  if (key_.held) ERR_raise_data(ERR_LIB_PROV, reason, why != nullptr ? "%s" : nullptr, why);
  return std::nullopt;
}

void ContextString::Set(const StockSignature& stock, const OSSL_PARAM* params) {
  const OSSL_PARAM* const given = stock.Taken(params, "context-string");
  void* to = bytes_.data();
  if (given != nullptr && OSSL_PARAM_get_octet_string(given, &to, bytes_.size(), &size_) != 1) {
    size_ = 0;
  }
}

bool IsPairedWithDaemon(const WrappedKey& key) {
  constexpr std::array<uint8_t, 32> kInput = {'g', 'p', 'u', 's', 's', 'l'};
  const std::unique_ptr<Signer> signer = NewSigner(key);
  std::vector<uint8_t> signature(signer->room());
  const Signer::Signed size = signer->Sign(kInput, signature);
  if (!size) return false;

  OSSL_LIB_CTX* const context = key.instance->core.context();
  constexpr const char* kQuery = "provider=default";
  if (key.held->scheme().input == InputKind::kDigest) {
    const PkeyCtxPtr verifier(EVP_PKEY_CTX_new_from_pkey(context, key.public_key.get(), kQuery));
    return verifier && EVP_PKEY_verify_init(verifier.get()) == 1 &&
           EVP_PKEY_verify(verifier.get(), signature.data(), *size, kInput.data(), kInput.size()) ==
               1;
  }
  const MdCtxPtr verifier(EVP_MD_CTX_new());
  return verifier &&
         EVP_DigestVerifyInit_ex(verifier.get(), nullptr, nullptr, context, kQuery,
                                 key.public_key.get(), nullptr) == 1 &&
         EVP_DigestVerify(verifier.get(), signature.data(), *size, kInput.data(), kInput.size()) ==
             1;
}

}  // namespace gpussl
