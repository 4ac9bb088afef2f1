#include "provider/secret_keys.h"

#include <array>
#include <utility>

#include "provider/dispatch.h"
#include "provider/instance.h"

namespace gpussl {
namespace {

constexpr int kSecretKeyImport = 2;
constexpr int kSecretKeyGenerate = 4;

using Function = void (*)();

// A Relay stands in for up to kCount of the default provider's constructors, and hands each that
// provider's own context.
template <size_t kCount, typename... Args>
class Relay {
 public:
  // For returns an entry with no function if there is none to stand in for, or no stand-in left.
  static OSSL_DISPATCH For(const OSSL_DISPATCH* table, int id) {
    auto* const target = Find<void*(void*, Args...)>(table, id);
    if (target == nullptr || used == kCount) return {id, nullptr};
    targets[used] = target;
    return {id, StandIn(used++, std::make_index_sequence<kCount>())};
  }

 private:
  template <size_t kIndex>
  static void* Call(void* provider_context, Args... args) noexcept {
    return targets[kIndex](Instance::From(provider_context).default_context, args...);
  }
  template <size_t... kIndices>
  static Function StandIn(size_t index, std::index_sequence<kIndices...> /*all*/) {
    return reinterpret_cast<Function>(std::array{&Call<kIndices>...}[index]);
  }

  static inline std::array<void* (*)(void*, Args...), kCount> targets;
  static inline size_t used = 0;
};

}  // namespace

std::vector<OSSL_DISPATCH> PassThrough(const OSSL_DISPATCH* stock, int constructor) {
  if (OPENSSL_version_minor() < 5) return {};
  const OSSL_DISPATCH relay = Relay<256>::For(stock, constructor);
  return relay.function != nullptr ? Override(stock, {relay}) : std::vector<OSSL_DISPATCH>();
}

std::vector<OSSL_DISPATCH> AdaptSecretKeys(std::string_view /*name*/, const OSSL_DISPATCH* stock,
                                           void* /*stock_context*/) {
  return Override(stock, {Relay<8, int, const OSSL_PARAM*>::For(stock, kSecretKeyImport),
                          Relay<8, const OSSL_PARAM*>::For(stock, kSecretKeyGenerate)});
}

}  // namespace gpussl
