// What is remembered about one key. It holds no secret, and nothing of one process's own.
#pragma once

#include <atomic>
#include <optional>

#include "batching/common/system/ossl_heap.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

class Key {
 public:
  explicit Key(const KeyKind& kind, bool is_held = false) : kind_(kind), is_held_(is_held) {}

  // A key that fails the device's check several times running is probably at fault itself. Since
  // it may have been the device, it gets another try now and then.
  [[nodiscard]] std::optional<CpuReason> WhyCpuOnly() {
    constexpr unsigned kTolerated = 3;
    constexpr unsigned kRetryEvery = 1024;
    const bool suspect = failures_.load(std::memory_order_relaxed) >= kTolerated;
    if (const uint8_t told = told_.load(std::memory_order_relaxed); told != kNothing) {
      return CpuReason{told};
    }
    return suspect && ++passed_over_ % kRetryEvery != 0 ? CpuReason::kKeyInvalid
                                                        : kind_.why_cpu_only;
  }
  // KeepOffDevices takes what is learnt of a key later, as from the daemon that holds it.
  void KeepOffDevices(CpuReason reason) { told_ = static_cast<uint8_t>(reason); }
  void RecordCheck(bool passed) {
    if (!passed) ++failures_;
    if (passed && failures_.load(std::memory_order_relaxed) != 0) failures_ = 0;
  }

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] bool is_held() const { return is_held_; }
  [[nodiscard]] const Scheme& scheme() const { return *kind_.scheme; }
  [[nodiscard]] int secret_bits() const { return kind_.secret_bits; }

 private:
  static constexpr uint8_t kNothing = UINT8_MAX;

  const uint64_t id_ = UniqueNumber();
  const KeyKind kind_;
  const bool is_held_;
  std::atomic<uint8_t> told_ = kNothing;
  std::atomic<unsigned> failures_ = 0, passed_over_ = 0;
};

}  // namespace gpussl
