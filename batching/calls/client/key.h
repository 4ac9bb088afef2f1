// What a client remembers about one RSA key. It holds no secret.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "batching/calls/client/target.h"
#include "batching/common/devices/key_numbers.h"

namespace gpussl {

class Key {
 public:
  explicit Key(const KeyNumbers& numbers) : unsupported_(WhyUnsupported(numbers)) {
    if (unsupported_) return;
    bits_ = BN_num_bits(numbers.n);
    prime_bits_ = std::max(BN_num_bits(numbers.prime[0]), BN_num_bits(numbers.prime[1]));
  }

  // A key that fails the device's check several times running is at fault itself.
  [[nodiscard]] std::optional<CpuReason> WhyCpuOnly() const {
    constexpr int kTolerated = 3;
    if (failures_.load(std::memory_order_relaxed) >= kTolerated) return CpuReason::kKeyInvalid;
    return unsupported_;
  }
  void RecordCheck(bool passed) {
    if (!passed) ++failures_;
    if (passed && failures_.load(std::memory_order_relaxed) != 0) failures_ = 0;
  }

  // These are 0 for an unsupported key.
  [[nodiscard]] int bits() const { return bits_; }
  [[nodiscard]] int prime_bits() const { return prime_bits_; }
  [[nodiscard]] int size() const {
    return unsupported_ ? 0 : rsa::SizeFor(prime_bits_, prime_bits_);
  }

  // A link's id in the high half and the key's handle there in the low half, or 0. There is one for
  // the daemon's link and one for each embedded scheduler's.
  [[nodiscard]] std::atomic<uint64_t>& binding(int position) { return bindings_.at(position); }

 private:
  const std::optional<CpuReason> unsupported_;
  int bits_ = 0;
  int prime_bits_ = 0;
  std::atomic<int> failures_ = 0;
  std::array<std::atomic<uint64_t>, 1 + kMaxDevices> bindings_ = {};
};

}  // namespace gpussl
