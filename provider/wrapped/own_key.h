// How a program's own key, of any scheme but RSA, signs on a device.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>

#include "batching/schemes/key.h"
#include "batching/schemes/request.h"
#include "provider/routing.h"
#include "provider/stock_keymgmt.h"

namespace gpussl {

// A Sender has a request done, and returns the output's length, or nothing.
using Sender = std::function<std::optional<size_t>(const Request&, std::span<uint8_t> output)>;

// What gpussl keeps with the default provider's key. It holds no secret. Any thread may use it, but
// for Forget.
class OwnKey {
 public:
  OwnKey(Routing& routing, const StockKeymgmt& stock, void* stock_key)
      : routing_(routing), stock_(stock), stock_key_(stock_key) {}
  OwnKey(const OwnKey&) = delete;
  OwnKey& operator=(const OwnKey&) = delete;
  ~OwnKey() { Forget(); }

  // SchemeWithKernel returns null unless the key is a private one, of a scheme that has kernels.
  [[nodiscard]] const Scheme* SchemeWithKernel() const;
  // The rest is for a key that has such a scheme.

  // WhyNeverSent is set if no signature would ever go to a device, so that none need be prepared.
  [[nodiscard]] std::optional<CpuReason> WhyNeverSent() const;
  // IsWorthHashing says whether that much of a message should be hashed for the device too.
  [[nodiscard]] bool IsWorthHashing(size_t bytes) const;

  // Sign returns 1 if `on_device`, which is empty if nothing was prepared, has returned true.
  // Otherwise it returns what `on_cpu` does. An ASYNC job may pause.
  int Sign(const std::function<bool(const Sender&)>& on_device,
           const std::function<int()>& on_cpu) const;

  // Forget is for a key that has changed. No call may be using it.
  void Forget() noexcept;

 private:
  struct Routed;

  [[nodiscard]] const Scheme* FindScheme() const;
  [[nodiscard]] Routed& AsRouted(const Scheme& scheme) const;
  [[nodiscard]] bool IsSound(Routed& routed) const;
  // ReadSecret fills `to` as the scheme's kernel takes it, or with zeros, and returns how many
  // bytes that needs. `to` may be empty.
  size_t ReadSecret(const Scheme& scheme, std::span<uint8_t> to) const;

  Routing& routing_;
  const StockKeymgmt& stock_;
  void* const stock_key_;
  mutable std::atomic<bool> is_known_ = false;
  mutable std::atomic<const Scheme*> scheme_ = nullptr;
  mutable std::atomic<int> uses_ = 0;  // Only the first are counted.
  mutable std::atomic<Routed*> routed_ = nullptr;
};

}  // namespace gpussl
