#include "provider/rsa/cipher.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <openssl/proverr.h>
#include <openssl/rsa.h>

#include <array>
#include <memory>

#include "batching/schemes/rsa/oaep.h"
#include "cuda/base/wiped.h"
#include "cuda/rsa/task.h"
#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/relay.h"
#include "provider/rsa/key_data.h"
#include "provider/stock.h"

namespace gpussl {
namespace {

// Theirs returns one of the default provider's functions.
template <typename Signature, int kId>
Signature* Theirs() {
  static Signature* const function = Find<Signature>(Stock::Get().rsa_cipher, kId);
  return function;
}

struct Cipher : InOpenSslHeap {
  static Cipher& From(void* context) { return *static_cast<Cipher*>(context); }

  void* stock = nullptr;
  RSA* key = nullptr;  // `stock` holds a reference.
  // The digest's size while the settings are a form of OAEP that DecodeOaep takes, or else 0.
  uint32_t oaep_digest = 0;
};

uint32_t UsualOaepDigest(void* stock) {
  constexpr std::pair<std::string_view, uint32_t> kDigests[] = {
      {"SHA1", 20}, {"SHA2-224", 28}, {"SHA2-256", 32}, {"SHA2-384", 48}, {"SHA2-512", 64}};
  int padding = 0;
  char digest[64] = {};
  char mask_digest[64] = {};
  void* label = nullptr;
  OSSL_PARAM asked[] = {
      OSSL_PARAM_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &padding),
      OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_OAEP_DIGEST, digest, sizeof(digest) - 1),
      OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_MGF1_DIGEST, mask_digest, sizeof(digest) - 1),
      OSSL_PARAM_octet_ptr(OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, &label, 0), OSSL_PARAM_END};
  const auto get =
      Theirs<OSSL_FUNC_asym_cipher_get_ctx_params_fn, OSSL_FUNC_ASYM_CIPHER_GET_CTX_PARAMS>();
  const ErrorsHidden hidden;
  if (get(stock, asked) != 1 || padding != RSA_PKCS1_OAEP_PADDING || label != nullptr) return 0;
  for (const auto& [name, size] : kDigests) {
    if (name == digest && name == mask_digest) return size;
  }
  return 0;
}

void* New(void* provider_context) {
  auto cipher = std::make_unique<Cipher>();
  cipher->stock = Theirs<OSSL_FUNC_asym_cipher_newctx_fn, OSSL_FUNC_ASYM_CIPHER_NEWCTX>()(
      Instance::From(provider_context).default_context);
  return cipher->stock != nullptr ? cipher.release() : nullptr;
}

void* Dup(void* context) {
  auto copy = std::make_unique<Cipher>(Cipher::From(context));
  copy->stock =
      Theirs<OSSL_FUNC_asym_cipher_dupctx_fn, OSSL_FUNC_ASYM_CIPHER_DUPCTX>()(copy->stock);
  return copy->stock != nullptr ? copy.release() : nullptr;
}

void Free(void* context) {
  const std::unique_ptr<Cipher> cipher(static_cast<Cipher*>(context));
  if (cipher) {
    Theirs<OSSL_FUNC_asym_cipher_freectx_fn, OSSL_FUNC_ASYM_CIPHER_FREECTX>()(cipher->stock);
  }
}

template <int kId>
int Init(void* context, void* key, const OSSL_PARAM params[]) {
  Cipher& cipher = Cipher::From(context);
  const int status =
      Theirs<OSSL_FUNC_asym_cipher_decrypt_init_fn, kId>()(cipher.stock, key, params);
  cipher.key = status == 1 ? RsaOf(key) : nullptr;
  cipher.oaep_digest = params != nullptr ? UsualOaepDigest(cipher.stock) : 0;
  return status;
}

// A call that fails may have set some of the parameters.
int Set(void* context, const OSSL_PARAM params[]) {
  Cipher& cipher = Cipher::From(context);
  const int status =
      Theirs<OSSL_FUNC_asym_cipher_set_ctx_params_fn, OSSL_FUNC_ASYM_CIPHER_SET_CTX_PARAMS>()(
          cipher.stock, params);
  cipher.oaep_digest = UsualOaepDigest(cipher.stock);
  return status;
}

int Get(void* context, OSSL_PARAM params[]) {
  return Theirs<OSSL_FUNC_asym_cipher_get_ctx_params_fn, OSSL_FUNC_ASYM_CIPHER_GET_CTX_PARAMS>()(
      Cipher::From(context).stock, params);
}

template <int kId>
const OSSL_PARAM* List(void* context, void* provider_context) {
  return Theirs<OSSL_FUNC_asym_cipher_gettable_ctx_params_fn, kId>()(
      context != nullptr ? Cipher::From(context).stock : nullptr,
      Instance::From(provider_context).default_context);
}

template <int kId>
int Apply(void* context, uint8_t* out, size_t* out_length, size_t out_size, const uint8_t* in,
          size_t in_length) {
  return Theirs<OSSL_FUNC_asym_cipher_decrypt_fn, kId>()(Cipher::From(context).stock, out,
                                                         out_length, out_size, in, in_length);
}

// Secret: the message, its length, and what is wrong with bad padding.
// Public: whether the padding is good, which OAEP is designed to reveal.
int Decrypt(void* context, uint8_t* out, size_t* out_length, size_t out_size, const uint8_t* in,
            size_t in_length) {
  RSA* const key = Cipher::From(context).key;
  const uint32_t digest = Cipher::From(context).oaep_digest;
  const size_t size =
      key != nullptr && digest != 0 && RSA_get0_n(key) != nullptr ? RSA_size(key) : 0;
  if (out == nullptr || size < 2 * digest + 2 || size > rsa::kMaxModulusBytes || out_size < size) {
    return Apply<OSSL_FUNC_ASYM_CIPHER_DECRYPT>(context, out, out_length, out_size, in, in_length);
  }
  Wiped<std::array<uint8_t, rsa::kMaxModulusBytes>> block;
  if (RSA_private_decrypt(static_cast<int>(in_length), in, block.data(), key, RSA_NO_PADDING) !=
      static_cast<int>(size)) {
    ERR_raise(ERR_LIB_PROV, PROV_R_FAILED_TO_DECRYPT);
    return 0;
  }
  const OaepMessage message = DecodeOaep(digest, std::span(block).first(size), out);
  if (message.valid == 0) {
    ERR_raise(ERR_LIB_RSA, RSA_R_OAEP_DECODING_ERROR);
    return 0;
  }
  *out_length = message.length;
  return 1;
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptRsaCipher(const StockAlgorithm& stock, void* /*stock_context*/) {
  if (stock.name() != "RSA") return {};
  using InitFn = OSSL_FUNC_asym_cipher_decrypt_init_fn;
  using ApplyFn = OSSL_FUNC_asym_cipher_decrypt_fn;
  using ListFn = OSSL_FUNC_asym_cipher_gettable_ctx_params_fn;
  constexpr int kEncryptInit = OSSL_FUNC_ASYM_CIPHER_ENCRYPT_INIT;
  constexpr int kDecryptInit = OSSL_FUNC_ASYM_CIPHER_DECRYPT_INIT;
  constexpr int kGettable = OSSL_FUNC_ASYM_CIPHER_GETTABLE_CTX_PARAMS;
  constexpr int kSettable = OSSL_FUNC_ASYM_CIPHER_SETTABLE_CTX_PARAMS;
  // A function newer than our headers would be handed a Cipher, so it does not pass through.
  std::vector<OSSL_DISPATCH> ours = {
      Entry<OSSL_FUNC_asym_cipher_newctx_fn, New>(OSSL_FUNC_ASYM_CIPHER_NEWCTX),
      Entry<OSSL_FUNC_asym_cipher_dupctx_fn, Dup>(OSSL_FUNC_ASYM_CIPHER_DUPCTX),
      Entry<OSSL_FUNC_asym_cipher_freectx_fn, Free>(OSSL_FUNC_ASYM_CIPHER_FREECTX),
      Entry<InitFn, Init<kEncryptInit>>(kEncryptInit),
      Entry<InitFn, Init<kDecryptInit>>(kDecryptInit),
      Entry<ApplyFn, Apply<OSSL_FUNC_ASYM_CIPHER_ENCRYPT>>(OSSL_FUNC_ASYM_CIPHER_ENCRYPT),
      Entry<ApplyFn, Decrypt>(OSSL_FUNC_ASYM_CIPHER_DECRYPT),
      Entry<OSSL_FUNC_asym_cipher_set_ctx_params_fn, Set>(OSSL_FUNC_ASYM_CIPHER_SET_CTX_PARAMS),
      Entry<OSSL_FUNC_asym_cipher_get_ctx_params_fn, Get>(OSSL_FUNC_ASYM_CIPHER_GET_CTX_PARAMS),
      Entry<ListFn, List<kGettable>>(kGettable),
      Entry<ListFn, List<kSettable>>(kSettable)};
  for (const OSSL_DISPATCH& entry : ours) {
    if (Find<void()>(stock.table, entry.function_id) == nullptr) return {};
  }
  Stock::Get().rsa_cipher = stock.table;
  ours.push_back({0, nullptr});
  return ours;
}

std::vector<OSSL_DISPATCH> AdaptRsaKem(const StockAlgorithm& stock, void* /*stock_context*/) {
  if (stock.name() != "RSA") return {};
  const OSSL_DISPATCH relay = PlainRelay::InPlaceOf(stock.table, OSSL_FUNC_KEM_NEWCTX);
  return relay.function != nullptr ? Override(stock.table, {relay}) : std::vector<OSSL_DISPATCH>();
}

}  // namespace gpussl
