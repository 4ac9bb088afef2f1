// Stand-ins for functions of which the default provider has one for each algorithm.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/stock.h"

namespace gpussl {

// C has no closures, so each target needs a function of its own. StandIns has one for each place in
// `kTargets`, a list in Stock. It calls `kVia` with the target in that place and its own arguments.
template <auto kTargets, auto kVia>
class StandIns;

template <typename Target, size_t kCount, std::array<Target, kCount> Stock::*kTargets, typename R,
          typename Given, typename... Args, R (*kVia)(Given, Args...)>
class StandIns<kTargets, kVia> {
 public:
  using Signature = R(Args...);

  // For returns an entry with no function if there is none to stand in for, or no stand-in left.
  static OSSL_DISPATCH For(const Target& target, int id) {
    const auto place = std::ranges::find_if(
        targets(), [&target](const Target& each) { return each == target || each == Target(); });
    if (target == Target() || place == targets().end()) return {id, nullptr};
    *place = target;
    return {id, StandIn(place - targets().begin(), std::make_index_sequence<kCount>())};
  }
  // InPlaceOf is for a list of functions.
  static OSSL_DISPATCH InPlaceOf(const OSSL_DISPATCH* table, int id) {
    return For(Find<void()>(table, id), id);
  }

 private:
  static auto& targets() { return Stock::Get().*kTargets; }
  [[gnu::noinline]] static R CallFor(size_t index, Args... args) {
    return Guard<kVia, R, Given, Args...>(targets()[index], args...);
  }
  template <size_t kIndex>
  static R Call(Args... args) {
    return CallFor(kIndex, args...);
  }
  template <size_t... kIndices>
  static AnyFunction StandIn(size_t index, std::index_sequence<kIndices...> /*all*/) {
    return reinterpret_cast<AnyFunction>(std::array{&Call<kIndices>...}[index]);
  }
};

// KeyEntry is Entry for a function that takes its kind of key before OpenSSL's own arguments.
template <typename Signature, auto kVia>
OSSL_DISPATCH KeyEntry(const StockKeymgmt& stock, int id) {
  using Functions = StandIns<&Stock::keymgmt, kVia>;
  static_assert(std::is_same_v<Signature, typename Functions::Signature>);
  return Functions::For(stock, id);
}

// A constructor must be given the default provider's context.
template <typename... Args>
void* WithStockContext(AnyFunction target, void* provider_context, Args... args) {
  return reinterpret_cast<void* (*)(void*, Args...)>(target)(
      Instance::From(provider_context).default_context, args...);
}

// For a constructor that takes only the provider's context.
using PlainRelay = StandIns<&Stock::constructors, &WithStockContext<>>;

}  // namespace gpussl
