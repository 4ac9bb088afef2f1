// What operators can see of the work. These structs also live in shared memory.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "batching/common/stats/cpu_reason.h"
#include "batching/common/system/clock.h"

namespace gpussl {

// A Count orders nothing, so it is relaxed throughout. A copy is a snapshot.
class Count {
 public:
  Count() = default;
  Count(const Count& other) : value_(other.get()) {}
  Count& operator=(const Count& other) {
    value_.store(other.get(), std::memory_order_relaxed);
    return *this;
  }

  [[nodiscard]] uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void Add(uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  [[nodiscard]] uint64_t Take() { return value_.exchange(0, std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

template <size_t kSize>
struct Counts : std::array<Count, kSize> {
  [[nodiscard]] uint64_t Total() const {
    uint64_t total = 0;
    for (const Count& count : *this) total += count.get();
    return total;
  }
  void AddAll(const Counts& other) {
    for (size_t i = 0; i < kSize; ++i) {
      if (const uint64_t count = other[i].get()) (*this)[i].Add(count);
    }
  }
  void TakeAll(Counts& other) {
    for (size_t i = 0; i < kSize; ++i) {
      if (other[i].get() != 0) (*this)[i].Add(other[i].Take());
    }
  }
};

// Operations by the size of their launch: bucket i is for sizes up to 2^i.
struct BatchSizes : Counts<15> {
  void Record(uint32_t batch, uint64_t count = 1) {
    (*this)[std::min<size_t>(std::bit_width(batch - 1), size() - 1)].Add(count);
  }
};

// Operations by latency, in microseconds, with eight buckets to each doubling.
struct Latencies : Counts<200> {
  void Record(Duration latency, uint64_t count = 1);
  // Percentile returns the top of the bucket that holds that fraction, or 0 if there are none.
  [[nodiscard]] uint64_t Percentile(double fraction) const;
};

struct AlgorithmCounters {
  void RecordDevice(uint32_t batch, Duration latency, uint64_t count = 1) {
    batch_sizes.Record(batch, count);
    latencies.Record(latency, count);
  }
  void RecordCpu(CpuReason reason) { reasons[static_cast<size_t>(reason)].Add(); }
  void AddAll(const AlgorithmCounters& other);

  [[nodiscard]] uint64_t device() const { return batch_sizes.Total(); }
  [[nodiscard]] uint64_t cpu() const { return reasons.Total(); }
  [[nodiscard]] uint64_t cpu(CpuReason reason) const {
    return reasons[static_cast<size_t>(reason)].get();
  }

  Counts<48> reasons;
  BatchSizes batch_sizes;
  Latencies latencies;
};
static_assert(kCpuReasons.size() <= 48);

enum Algorithm : uint8_t { kRsa, kAes, kHmac };
inline constexpr auto kAlgorithmNames = std::to_array<std::string_view>({"rsa", "aes", "hmac"});

struct Counters : std::array<AlgorithmCounters, kAlgorithmNames.size()> {
  void AddAll(const Counters& other) {
    for (size_t i = 0; i < size(); ++i) (*this)[i].AddAll(other[i]);
  }
  // TakeAll leaves `other` at zero.
  void TakeAll(Counters& other) {
    for (size_t i = 0; i < size(); ++i) {
      (*this)[i].reasons.TakeAll(other[i].reasons);
      (*this)[i].batch_sizes.TakeAll(other[i].batch_sizes);
      (*this)[i].latencies.TakeAll(other[i].latencies);
    }
  }
};

class JsonWriter;

// These add members to the open object: one algorithm's counters, or one for each algorithm.
void WriteAlgorithm(const AlgorithmCounters& counters, JsonWriter& json);
void WriteCounters(const Counters& counters, JsonWriter& json);

}  // namespace gpussl
