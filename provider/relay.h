// Stand-ins for the default provider's constructors, which must be given that provider's context.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/stock.h"

namespace gpussl {

// A Relay has kCount stand-ins, whose targets are in Stock::relayed from kFirst on.
template <size_t kFirst, size_t kCount, typename... Args>
class Relay {
  static_assert(kFirst + kCount <= std::tuple_size_v<decltype(Stock::relayed)>);

 public:
  // For returns an entry with no function if there is none to stand in for, or no stand-in left.
  static OSSL_DISPATCH For(const OSSL_DISPATCH* table, int id) {
    const Function target = Find<void()>(table, id);
    const auto place = std::ranges::find_if(
        targets(), [target](Function each) { return each == target || each == nullptr; });
    if (target == nullptr || place == targets().end()) return {id, nullptr};
    *place = target;
    return {id, StandIn(place - targets().begin(), std::make_index_sequence<kCount>())};
  }

 private:
  using Function = void (*)();

  static std::span<Function, kCount> targets() {
    return std::span<Function, kCount>(&Stock::Get().relayed[kFirst], kCount);
  }
  template <size_t kIndex>
  static void* Call(void* provider_context, Args... args) noexcept {
    auto* const target = reinterpret_cast<void* (*)(void*, Args...)>(targets()[kIndex]);
    return target(Instance::From(provider_context).default_context, args...);
  }
  template <size_t... kIndices>
  static Function StandIn(size_t index, std::index_sequence<kIndices...> /*all*/) {
    return reinterpret_cast<Function>(std::array{&Call<kIndices>...}[index]);
  }
};

using PlainRelay = Relay<0, 256>;

}  // namespace gpussl
