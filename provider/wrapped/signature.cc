#include "provider/wrapped/signature.h"

#include <openssl/proverr.h>

#include "batching/common/system/errors_hidden.h"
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

  // Begin follows the default provider's own initialisation. With no `new_key`, the last one stays,
  // and so do its parameters, of which a signer that has dropped out may have missed some.
  int Begin(Task task, const void* new_key, const OSSL_PARAM* params) {
    const bool knows_all = is_prepared || new_key != nullptr;
    if (task == Task::kVerify || new_key != nullptr) {
      signer.reset();
      key.reset();
    }
    if (task != Task::kVerify && new_key != nullptr) {
      const WrappedKey& given = WrappedKey::From(new_key);
      if (given.held || given.own.SchemeWithKernel() != nullptr) key = Share(&given);
    }
    hashed_bytes = 0;
    is_prepared = key && (key->held || (knows_all && !key->own.WhyNeverSent()));
    return Prepare([&] {
      if (!signer) signer = NewSigner(*key);
      if (!signer->Begin(stock, task == Task::kSignDigest)) return false;
      signer->Set(stock, params);
      return true;
    });
  }

  // Prepare does a step of the signer's. With the program's own key, one that fails only leaves the
  // signature to the default provider.
  int Prepare(const auto& step) {
    if (!is_prepared) return 1;
    if (key->held) return step() ? 1 : 0;
    const ErrorsHidden hidden;
    try {
      is_prepared = step();
    } catch (const std::exception&) {
      is_prepared = false;
    }
    return 1;
  }

  // The default provider may have taken some of the parameters before the one that it refused.
  int Refused(int status) {
    if (!is_held()) is_prepared = false;
    return status;
  }

  [[nodiscard]] bool is_held() const { return key && key->held; }

  StockSignature stock;
  SharedKey key;  // Null unless it is to sign, and is held or has kernels.
  std::unique_ptr<Signer> signer;
  bool is_prepared = false;  // The signer has seen all of this operation.
  size_t hashed_bytes = 0;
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
  copy->key = Share(original.key.get());
  copy->is_prepared = original.is_prepared;
  copy->hashed_bytes = original.hashed_bytes;
  if (original.is_prepared) copy->signer = original.signer->Copy();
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
  Signature& signature = Signature::From(context);
  return status == 1 ? signature.Begin(kTask, key, params) : signature.Refused(status);
}

template <int kId, Task kTask>
int DigestInit(void* context, const char* digest, void* key, const OSSL_PARAM params[]) {
  const int status =
      Forward<kId, DigestInitFn>::Call(context, digest, WrappedKey::StockKeyOf(key), params);
  Signature& signature = Signature::From(context);
  return status == 1 ? signature.Begin(kTask, key, params) : signature.Refused(status);
}

int Set(void* context, const OSSL_PARAM params[]) {
  const int status =
      Forward<OSSL_FUNC_SIGNATURE_SET_CTX_PARAMS, OSSL_FUNC_signature_set_ctx_params_fn>::Call(
          context, params);
  Signature& signature = Signature::From(context);
  if (status != 1) return signature.Refused(status);
  return signature.Prepare([&] {
    signature.signer->Set(signature.stock, params);
    return true;
  });
}

template <int kId>
const OSSL_PARAM* List(const StockAlgorithm& algorithm, void* context, void* provider_context) {
  return Find<ListFn>(algorithm.table, kId)(
      context != nullptr ? Signature::From(context).stock.context : nullptr,
      Instance::From(provider_context).default_context);
}

// With no `out`, the program asks only how long a signature can be.
int Measure(const Signature& signature, size_t* length) {
  *length = signature.signer->room();
  return 1;
}

// `sign` asks the signer, and `forward` the default provider.
int Produce(const Signature& signature, uint8_t* out, size_t* length, size_t room, const auto& sign,
            const auto& forward) {
  if (!signature.key || out == nullptr) return forward();
  Signer* const signer = signature.is_prepared ? signature.signer.get() : nullptr;
  const bool fits = signer != nullptr && room >= signer->room();
  const auto write = [&] {
    const Signer::Signed size = sign(*signer, std::span(out, signer->room()));
    if (size) *length = *size;
    return size.has_value();
  };
  if (signature.is_held()) {
    if (!fits) ERR_raise(ERR_LIB_PROV, PROV_R_OUTPUT_BUFFER_TOO_SMALL);
    return fits && write() ? 1 : 0;
  }
  const auto on_device = [&](const Sender& sender) {
    signer->SendThrough(&sender);
    return write();
  };
  if (!fits) return signature.key->own.Sign({}, std::cref(forward));
  return signature.key->own.Sign(std::cref(on_device), std::cref(forward));
}

template <int kId>
int Sign(void* context, uint8_t* out, size_t* length, size_t room, const uint8_t* in,
         size_t in_length) {
  const Signature& signature = Signature::From(context);
  if (signature.is_held() && out == nullptr) return Measure(signature, length);
  return Produce(
      signature, out, length, room,
      [&](Signer& signer, std::span<uint8_t> to) { return signer.Sign({in, in_length}, to); },
      [&] { return Forward<kId, SignFn>::Call(context, out, length, room, in, in_length); });
}

// Where the program's own key will sign is decided at the end, so both sides hash the message.
template <int kId>
int Update(void* context, const uint8_t* in, size_t in_length) {
  Signature& signature = Signature::From(context);
  if (!signature.is_held()) {
    const int status = Forward<kId, UpdateFn>::Call(context, in, in_length);
    signature.is_prepared = signature.is_prepared && status == 1 &&
                            signature.key->own.IsWorthHashing(signature.hashed_bytes += in_length);
    if (status != 1) return status;
  }
  return signature.Prepare([&] { return signature.signer->Update({in, in_length}); });
}

template <int kId>
int Final(void* context, uint8_t* out, size_t* length, size_t room) {
  const Signature& signature = Signature::From(context);
  if (signature.is_held() && out == nullptr) return Measure(signature, length);
  const auto finish = [&](Signer& signer, std::span<uint8_t> to) {
    const Signer::Signed size = signer.Finish(to);
    if (size && !signature.is_held()) {
      // Given no room, the default provider ends its own message and signs nothing.
      const ErrorsHidden hidden;
      size_t unused = 0;
      Forward<kId, FinalFn>::Call(context, out, &unused, 0);
    }
    return size;
  };
  return Produce(signature, out, length, room, finish,
                 [&] { return Forward<kId, FinalFn>::Call(context, out, length, room); });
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

enum class Role : uint8_t { kNamed, kLargeKey, kCurve, kOther };

// RoleOf returns nothing for a signature that is not of wrapped keys. Their management has
// been adapted by now.
std::optional<Role> RoleOf(const StockAlgorithm& stock) {
  auto* const list_types = Find<const char**()>(stock.table, kQueryKeyTypes);
  for (const StockKeymgmt& kind : Stock::Get().keymgmt) {
    if (kind.names == nullptr) break;
    const Scheme* const scheme = WrappedSchemeOf(FirstName(kind.names));
    if (scheme == nullptr) continue;
    const char* const usual =
        kind.operation_name != nullptr ? kind.operation_name(OSSL_OP_SIGNATURE) : nullptr;
    if (stock.name() == (usual != nullptr ? usual : scheme->type)) {
      if (scheme->curve != nullptr) return Role::kCurve;
      if (scheme->input == InputKind::kMu) return Role::kLargeKey;
      return OpenSslIsAtLeast(3, 4) ? Role::kNamed : Role::kOther;
    }
    if (list_types != nullptr && FirstName(kind.names) == list_types()[0]) return Role::kNamed;
  }
  return std::nullopt;
}

}  // namespace

std::vector<OSSL_DISPATCH> AdaptNamedSignature(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  return RoleOf(stock) == Role::kNamed ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptLargeKeySignature(const StockAlgorithm& stock,
                                                  void* /*stock_context*/) {
  return RoleOf(stock) == Role::kLargeKey ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptCurveSignature(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  return RoleOf(stock) == Role::kCurve ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptOtherSignature(const StockAlgorithm& stock,
                                               void* /*stock_context*/) {
  return RoleOf(stock) == Role::kOther ? TableFor(stock) : std::vector<OSSL_DISPATCH>();
}

}  // namespace gpussl
