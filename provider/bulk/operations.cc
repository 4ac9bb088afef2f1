#include "provider/bulk/operations.h"

#include "provider/bulk/cbc_stream.h"
#include "provider/bulk/hmac_stream.h"
#include "provider/bulk/secret_keys.h"
#include "provider/dispatch.h"

namespace gpussl {
namespace {

// From OpenSSL 3.5.
constexpr int kMacInitWithObject = 13;

// Method turns a member function into one that takes the object first, as OpenSSL calls it.
template <auto kMember>
struct Method;
template <typename Class, typename... Args, int (Class::*kMember)(Args...)>
struct Method<kMember> {
  static int Call(void* self, Args... args) {
    return (static_cast<Class*>(self)->*kMember)(args...);
  }
};

template <typename Class>
void* Copy(void* self) {
  return new Class(*static_cast<Class*>(self));
}
template <typename Class>
void Destroy(void* self) {
  delete static_cast<Class*>(self);
}

constexpr size_t PlaceOfSize(int bits) { return (bits - 128) / 64; }

template <int kBits>
void* NewCbc(void* provider_context) {
  return new CbcStream(Stock::Get().cbc[PlaceOfSize(kBits)], Instance::From(provider_context));
}

template <bool kEncrypts>
int InitCbc(void* self, const uint8_t* key, size_t key_length, const uint8_t* iv, size_t iv_length,
            const OSSL_PARAM* params) {
  return static_cast<CbcStream*>(self)->Init(kEncrypts, key, key_length, iv, iv_length, params);
}

template <int kBits>
std::vector<OSSL_DISPATCH> CbcTable(const OSSL_DISPATCH* table) {
  StockCipher& stock = Stock::Get().cbc[PlaceOfSize(kBits)];
  const bool complete = Fill(stock.create, table, OSSL_FUNC_CIPHER_NEWCTX) &&
                        Fill(stock.destroy, table, OSSL_FUNC_CIPHER_FREECTX) &&
                        Fill(stock.copy, table, OSSL_FUNC_CIPHER_DUPCTX) &&
                        Fill(stock.init[0], table, OSSL_FUNC_CIPHER_DECRYPT_INIT) &&
                        Fill(stock.init[1], table, OSSL_FUNC_CIPHER_ENCRYPT_INIT) &&
                        Fill(stock.update, table, OSSL_FUNC_CIPHER_UPDATE) &&
                        Fill(stock.finish, table, OSSL_FUNC_CIPHER_FINAL) &&
                        Fill(stock.blocks, table, OSSL_FUNC_CIPHER_CIPHER) &&
                        Fill(stock.get, table, OSSL_FUNC_CIPHER_GET_CTX_PARAMS) &&
                        Fill(stock.set, table, OSSL_FUNC_CIPHER_SET_CTX_PARAMS);
  if (!complete) return {};
  return Wrap(
      table,
      {OSSL_FUNC_CIPHER_GET_PARAMS, OSSL_FUNC_CIPHER_GETTABLE_PARAMS,
       OSSL_FUNC_CIPHER_GETTABLE_CTX_PARAMS, OSSL_FUNC_CIPHER_SETTABLE_CTX_PARAMS},
      {Entry<OSSL_FUNC_cipher_newctx_fn, NewCbc<kBits>>(OSSL_FUNC_CIPHER_NEWCTX),
       Entry<OSSL_FUNC_cipher_freectx_fn, Destroy<CbcStream>>(OSSL_FUNC_CIPHER_FREECTX),
       Entry<OSSL_FUNC_cipher_dupctx_fn, Copy<CbcStream>>(OSSL_FUNC_CIPHER_DUPCTX),
       Entry<OSSL_FUNC_cipher_encrypt_init_fn, InitCbc<true>>(OSSL_FUNC_CIPHER_ENCRYPT_INIT),
       Entry<OSSL_FUNC_cipher_decrypt_init_fn, InitCbc<false>>(OSSL_FUNC_CIPHER_DECRYPT_INIT),
       QuickEntry<OSSL_FUNC_cipher_update_fn>(OSSL_FUNC_CIPHER_UPDATE,
                                              Method<&CbcStream::Update>::Call),
       Entry<OSSL_FUNC_cipher_final_fn, Method<&CbcStream::Final>::Call>(OSSL_FUNC_CIPHER_FINAL),
       Entry<OSSL_FUNC_cipher_cipher_fn, Method<&CbcStream::Cipher>::Call>(OSSL_FUNC_CIPHER_CIPHER),
       Entry<OSSL_FUNC_cipher_get_ctx_params_fn, Method<&CbcStream::Get>::Call>(
           OSSL_FUNC_CIPHER_GET_CTX_PARAMS),
       Entry<OSSL_FUNC_cipher_set_ctx_params_fn, Method<&CbcStream::Set>::Call>(
           OSSL_FUNC_CIPHER_SET_CTX_PARAMS)});
}

void* NewHmac(void* provider_context) {
  return new HmacStream(Stock::Get().hmac, Instance::From(provider_context));
}

std::vector<OSSL_DISPATCH> HmacTable(const OSSL_DISPATCH* table) {
  StockMac& stock = Stock::Get().hmac;
  Fill(stock.init_with_object, table, kMacInitWithObject);
  const bool complete = Fill(stock.create, table, OSSL_FUNC_MAC_NEWCTX) &&
                        Fill(stock.destroy, table, OSSL_FUNC_MAC_FREECTX) &&
                        Fill(stock.copy, table, OSSL_FUNC_MAC_DUPCTX) &&
                        Fill(stock.init, table, OSSL_FUNC_MAC_INIT) &&
                        Fill(stock.update, table, OSSL_FUNC_MAC_UPDATE) &&
                        Fill(stock.finish, table, OSSL_FUNC_MAC_FINAL) &&
                        Fill(stock.get, table, OSSL_FUNC_MAC_GET_CTX_PARAMS) &&
                        Fill(stock.set, table, OSSL_FUNC_MAC_SET_CTX_PARAMS);
  if (!complete) return {};
  return Wrap(
      table, {OSSL_FUNC_MAC_GETTABLE_CTX_PARAMS, OSSL_FUNC_MAC_SETTABLE_CTX_PARAMS},
      {Entry<OSSL_FUNC_mac_newctx_fn, NewHmac>(OSSL_FUNC_MAC_NEWCTX),
       Entry<OSSL_FUNC_mac_freectx_fn, Destroy<HmacStream>>(OSSL_FUNC_MAC_FREECTX),
       Entry<OSSL_FUNC_mac_dupctx_fn, Copy<HmacStream>>(OSSL_FUNC_MAC_DUPCTX),
       QuickEntry<OSSL_FUNC_mac_init_fn>(OSSL_FUNC_MAC_INIT, Method<&HmacStream::Init>::Call),
       Entry<int(void*, void*, const OSSL_PARAM*), Method<&HmacStream::InitWithObject>::Call>(
           kMacInitWithObject),
       QuickEntry<OSSL_FUNC_mac_update_fn>(OSSL_FUNC_MAC_UPDATE, Method<&HmacStream::Update>::Call),
       QuickEntry<OSSL_FUNC_mac_final_fn>(OSSL_FUNC_MAC_FINAL, Method<&HmacStream::Final>::Call),
       Entry<OSSL_FUNC_mac_get_ctx_params_fn, Method<&HmacStream::Get>::Call>(
           OSSL_FUNC_MAC_GET_CTX_PARAMS),
       Entry<OSSL_FUNC_mac_set_ctx_params_fn, Method<&HmacStream::Set>::Call>(
           OSSL_FUNC_MAC_SET_CTX_PARAMS)});
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptCipher(const StockAlgorithm& stock, void* /*stock_context*/) {
  if (stock.name() == "AES-128-CBC") return CbcTable<128>(stock.table);
  if (stock.name() == "AES-192-CBC") return CbcTable<192>(stock.table);
  if (stock.name() == "AES-256-CBC") return CbcTable<256>(stock.table);
  return PassThrough(stock.table, OSSL_FUNC_CIPHER_NEWCTX);
}

std::vector<OSSL_DISPATCH> AdaptMac(const StockAlgorithm& stock, void* /*stock_context*/) {
  return stock.name() == "HMAC" ? HmacTable(stock.table)
                                : PassThrough(stock.table, OSSL_FUNC_MAC_NEWCTX);
}

}  // namespace gpussl
