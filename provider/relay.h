// Stand-ins for functions of which the default provider has one for each algorithm.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/stock.h"

namespace gpussl {

// C has no closures, so each target needs a function of its own. StandIns has one for each place in
// `kTargets`, a list in Stock. It calls `kVia` with the target in that place and its own arguments.
template <auto kTargets, auto kVia>
class StandIns;

template <size_t kCount, std::array<AnyFunction, kCount> Stock::*kTargets, typename R,
          typename... Args, R (*kVia)(AnyFunction, Args...)>
class StandIns<kTargets, kVia> {
 public:
  // For returns an entry with no function if there is none to stand in for, or no stand-in left.
  static OSSL_DISPATCH For(const OSSL_DISPATCH* table, int id) {
    const AnyFunction target = Find<void()>(table, id);
    const auto place = std::ranges::find_if(
        targets(), [target](AnyFunction each) { return each == target || each == nullptr; });
    if (target == nullptr || place == targets().end()) return {id, nullptr};
    *place = target;
    return {id, StandIn(place - targets().begin(), std::make_index_sequence<kCount>())};
  }

 private:
  static auto& targets() { return Stock::Get().*kTargets; }
  template <size_t kIndex>
  static R Call(Args... args) {
    return kVia(targets()[kIndex], args...);
  }
  template <size_t... kIndices>
  static AnyFunction StandIn(size_t index, std::index_sequence<kIndices...> /*all*/) {
    return reinterpret_cast<AnyFunction>(std::array{&Call<kIndices>...}[index]);
  }
};

// A constructor must be given the default provider's context.
template <typename... Args>
void* WithStockContext(AnyFunction target, void* provider_context, Args... args) {
  return reinterpret_cast<void* (*)(void*, Args...)>(target)(
      Instance::From(provider_context).default_context, args...);
}

// For a constructor that takes only the provider's context.
using PlainRelay = StandIns<&Stock::constructors, &WithStockContext<>>;

}  // namespace gpussl
