#include "provider/wrapped/signature.h"

#include <openssl/proverr.h>

#include "provider/queries.h"
#include "provider/relay.h"
#include "provider/version.h"
#include "provider/wrapped/keymgmt.h"
#include "provider/wrapped/signer.h"

namespace gpussl {
namespace {

// From OpenSSL 3.4.
constexpr int kQueryKeyTypes = 26;
constexpr int kSignMessageInit = 27;
constexpr int kSignMessageUpdate = 28;
constexpr int kSignMessageFinal = 29;
constexpr int kVerifyMessageInit = 30;
constexpr int kVerifyMessageUpdate = 31;
constexpr int kVerifyMessageFinal = 32;

using InitFn = OSSL_FUNC_signature_sign_init_fn;
using DigestInitFn = OSSL_FUNC_signature_digest_sign_init_fn;
using SignFn = OSSL_FUNC_signature_sign_fn;
using UpdateFn = OSSL_FUNC_signature_digest_sign_update_fn;
using FinalFn = OSSL_FUNC_signature_digest_sign_final_fn;
using ListFn = OSSL_FUNC_signature_gettable_ctx_params_fn;

enum class Task : uint8_t { kVerify, kSignDigest, kSignMessage };

class Signature : public InOpenSslHeap {
 public:
  static Signature& From(void* context) { return *static_cast<Signature*>(context); }

  // The caller makes the default provider's context.
  Signature(const StockAlgorithm& algorithm, const Instance& instance, const char* query)
      : stock{&algorithm, &instance, nullptr, query != nullptr ? OPENSSL_strdup(query) : nullptr} {
    if (query != nullptr && stock.query == nullptr) throw std::bad_alloc();
  }
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;
  ~Signature() {
    if (stock.context != nullptr) {
      Theirs<OSSL_FUNC_signature_freectx_fn>(OSSL_FUNC_SIGNATURE_FREECTX)(stock.context);
    }
    OPENSSL_free(const_cast<char*>(stock.query));
  }

  template <typename Function>
  [[nodiscard]] Function* Theirs(int id) const {
    return Find<Function>(stock.algorithm->table, id);
  }

  // Begin follows the default provider's own initialisation. With no `key`, the last one stays.
  int Begin(Task task, const void* key, const OSSL_PARAM* params) {
    if (task == Task::kVerify || key != nullptr) signer.reset();
    if (task != Task::kVerify && key != nullptr && WrappedKey::From(key).held) {
      signer = NewSigner(WrappedKey::From(key));
    }
    if (!signer) return 1;
    if (!signer->Begin(stock, task == Task::kSignDigest)) return 0;
    signer->Set(stock, params);
    return 1;
  }

  StockSignature stock;
  std::unique_ptr<Signer> signer;  // Null unless a held key is to sign.
};

void* New(const StockAlgorithm& algorithm, void* provider_context, const char* query) {
  const Instance& instance = Instance::From(provider_context);
  auto signature = std::make_unique<Signature>(
      algorithm, instance, query != nullptr ? WithoutGpussl(query).c_str() : nullptr);
  signature->stock.context = signature->Theirs<OSSL_FUNC_signature_newctx_fn>(
      OSSL_FUNC_SIGNATURE_NEWCTX)(instance.default_context, signature->stock.query);
  return signature->stock.context != nullptr ? signature.release() : nullptr;
}

void* Dup(void* context) {
  const Signature& original = Signature::From(context);
  const StockSignature& stock = original.stock;
  auto copy = std::make_unique<Signature>(*stock.algorithm, *stock.instance, stock.query);
  if (original.signer) copy->signer = original.signer->Copy();
  copy->stock.context =
      original.Theirs<OSSL_FUNC_signature_dupctx_fn>(OSSL_FUNC_SIGNATURE_DUPCTX)(stock.context);
  return copy->stock.context != nullptr ? copy.release() : nullptr;
}

void Free(void* context) { delete static_cast<Signature*>(context); }

// Forward is for a function that the default provider does alone.
template <int kId, typename Function>
struct Forward;
template <int kId, typename R, typename... Args>
struct Forward<kId, R(void*, Args...)> {
  static R Call(void* context, Args... args) {
    const Signature& signature = Signature::From(context);
    return signature.Theirs<R(void*, Args...)>(kId)(signature.stock.context, args...);
  }
  static OSSL_DISPATCH entry() { return QuickEntry(kId, Call); }
};

template <int kId, Task kTask>
int Init(void* context, void* key, const OSSL_PARAM params[]) {
  const int status = Forward<kId, InitFn>::Call(context, WrappedKey::StockKeyOf(key), params);
  return status == 1 ? Signature::From(context).Begin(kTask, key, params) : status;
}

template <int kId, Task kTask>
int DigestInit(void* context, const char* digest, void* key, const OSSL_PARAM params[]) {
  const int status =
      Forward<kId, DigestInitFn>::Call(context, digest, WrappedKey::StockKeyOf(key), params);
  return status == 1 ? Signature::From(context).Begin(kTask, key, params) : status;
}

int Set(void* context, const OSSL_PARAM params[]) {
  const int status =
      Forward<OSSL_FUNC_SIGNATURE_SET_CTX_PARAMS, OSSL_FUNC_signature_set_ctx_params_fn>::Call(
          context, params);
  const Signature& signature = Signature::From(context);
  if (status == 1 && signature.signer) signature.signer->Set(signature.stock, params);
  return status;
}

template <int kId>
const OSSL_PARAM* List(const StockAlgorithm& algorithm, void* context, void* provider_context) {
  return Find<ListFn>(algorithm.table, kId)(
      context != nullptr ? Signature::From(context).stock.context : nullptr,
      Instance::From(provider_context).default_context);
}

// With no `out`, the program asks only how long a signature can be.
int Produce(const Signer& signer, uint8_t* out, size_t* length, size_t room, const auto& sign) {
  if (out != nullptr && room < signer.room()) {
    ERR_raise(ERR_LIB_PROV, PROV_R_OUTPUT_BUFFER_TOO_SMALL);
    return 0;
  }
  const Signer::Signed size = out != nullptr ? sign(std::span(out, signer.room())) : signer.room();
  if (size) *length = *size;
  return size ? 1 : 0;
}

template <int kId>
int Sign(void* context, uint8_t* out, size_t* length, size_t room, const uint8_t* in,
         size_t in_length) {
  Signer* const signer = Signature::From(context).signer.get();
  if (signer == nullptr)
    return Forward<kId, SignFn>::Call(context, out, length, room, in, in_length);
  return Produce(*signer, out, length, room,
                 [&](std::span<uint8_t> to) { return signer->Sign({in, in_length}, to); });
}

template <int kId>
int Update(void* context, const uint8_t* in, size_t in_length) {
  Signer* const signer = Signature::From(context).signer.get();
  if (signer == nullptr) return Forward<kId, UpdateFn>::Call(context, in, in_length);
  return signer->Update({in, in_length}) ? 1 : 0;
}

template <int kId>
int Final(void* context, uint8_t* out, size_t* length, size_t room) {
  Signer* const signer = Signature::From(context).signer.get();
  if (signer == nullptr) return Forward<kId, FinalFn>::Call(context, out, length, room);
  return Produce(*signer, out, length, room,
                 [&](std::span<uint8_t> to) { return signer->Finish(to); });
}

// These make the entries of the templates above.
template <int kId, Task kTask>
OSSL_DISPATCH InitEntry() {
  return Entry<InitFn, Init<kId, kTask>>(kId);
}
template <int kId, Task kTask>
OSSL_DISPATCH DigestInitEntry() {
  return Entry<DigestInitFn, DigestInit<kId, kTask>>(kId);
}
template <int kId>
OSSL_DISPATCH ListEntry(const StockAlgorithm& stock) {
  return StandIns<&Stock::signatures, &List<kId>>::For(stock, kId);
}

std::vector<OSSL_DISPATCH> TableFor(const StockAlgorithm& stock) {
  using VerifyFn = OSSL_FUNC_signature_verify_fn;
  using MdListFn = OSSL_FUNC_signature_gettable_ctx_md_params_fn;
  const OSSL_DISPATCH create =
      StandIns<&Stock::signatures, &New>::For(stock, OSSL_FUNC_SIGNATURE_NEWCTX);
  if (create.function == nullptr) return {};
  return Wrap(
      stock.table, {kQueryKeyTypes},
      {create,
       Entry<OSSL_FUNC_signature_dupctx_fn, Dup>(OSSL_FUNC_SIGNATURE_DUPCTX),
       Entry<OSSL_FUNC_signature_freectx_fn, Free>(OSSL_FUNC_SIGNATURE_FREECTX),

       InitEntry<OSSL_FUNC_SIGNATURE_SIGN_INIT, Task::kSignDigest>(),
       InitEntry<kSignMessageInit, Task::kSignMessage>(),
       DigestInitEntry<OSSL_FUNC_SIGNATURE_DIGEST_SIGN_INIT, Task::kSignMessage>(),
       Entry<SignFn, Sign<OSSL_FUNC_SIGNATURE_SIGN>>(OSSL_FUNC_SIGNATURE_SIGN),
       Entry<SignFn, Sign<OSSL_FUNC_SIGNATURE_DIGEST_SIGN>>(OSSL_FUNC_SIGNATURE_DIGEST_SIGN),
       Entry<UpdateFn, Update<kSignMessageUpdate>>(kSignMessageUpdate),
       Entry<UpdateFn, Update<OSSL_FUNC_SIGNATURE_DIGEST_SIGN_UPDATE>>(
           OSSL_FUNC_SIGNATURE_DIGEST_SIGN_UPDATE),
       Entry<FinalFn, Final<kSignMessageFinal>>(kSignMessageFinal),
       Entry<FinalFn, Final<OSSL_FUNC_SIGNATURE_DIGEST_SIGN_FINAL>>(
           OSSL_FUNC_SIGNATURE_DIGEST_SIGN_FINAL),

       InitEntry<OSSL_FUNC_SIGNATURE_VERIFY_INIT, Task::kVerify>(),
       InitEntry<kVerifyMessageInit, Task::kVerify>(),
       DigestInitEntry<OSSL_FUNC_SIGNATURE_DIGEST_VERIFY_INIT, Task::kVerify>(),
       Forward<OSSL_FUNC_SIGNATURE_VERIFY, VerifyFn>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_DIGEST_VERIFY, VerifyFn>::entry(),
       Forward<kVerifyMessageUpdate, UpdateFn>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_DIGEST_VERIFY_UPDATE, UpdateFn>::entry(),
       Forward<kVerifyMessageFinal, int(void*)>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_DIGEST_VERIFY_FINAL,
               OSSL_FUNC_signature_digest_verify_final_fn>::entry(),

       Entry<OSSL_FUNC_signature_set_ctx_params_fn, Set>(OSSL_FUNC_SIGNATURE_SET_CTX_PARAMS),
       Forward<OSSL_FUNC_SIGNATURE_GET_CTX_PARAMS, OSSL_FUNC_signature_get_ctx_params_fn>::entry(),
       ListEntry<OSSL_FUNC_SIGNATURE_GETTABLE_CTX_PARAMS>(stock),
       ListEntry<OSSL_FUNC_SIGNATURE_SETTABLE_CTX_PARAMS>(stock),
       Forward<OSSL_FUNC_SIGNATURE_GET_CTX_MD_PARAMS,
               OSSL_FUNC_signature_get_ctx_md_params_fn>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_SET_CTX_MD_PARAMS,
               OSSL_FUNC_signature_set_ctx_md_params_fn>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_GETTABLE_CTX_MD_PARAMS, MdListFn>::entry(),
       Forward<OSSL_FUNC_SIGNATURE_SETTABLE_CTX_MD_PARAMS, MdListFn>::entry()});
}

// IsPreferred returns nothing for a signature that is not of wrapped keys. Their management has
// been adapted by now.
std::optional<bool> IsPreferred(const StockAlgorithm& stock) {
  auto* const list_types = Find<const char**()>(stock.table, kQueryKeyTypes);
  for (const StockKeymgmt& kind : Stock::Get().keymgmt) {
    if (kind.names == nullptr) break;
    const Scheme* const scheme = WrappedSchemeOf(FirstName(kind.names));
    if (scheme == nullptr) continue;
    const char* const usual =
        kind.operation_name != nullptr ? kind.operation_name(OSSL_OP_SIGNATURE) : nullptr;
    // Copying a key on a curve builds its group anew, which every client that verifies would feel.
    if (stock.name() == (usual != nullptr ? usual : scheme->type)) {
      return OpenSslIsAtLeast(3, 4) && scheme->curve == nullptr;
    }
    if (list_types != nullptr && FirstName(kind.names) == list_types()[0]) return true;
  }
  return std::nullopt;
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptNamedSignature(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  return IsPreferred(stock) == true ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptOtherSignature(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  return IsPreferred(stock) == false ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

}  // namespace gpussl
