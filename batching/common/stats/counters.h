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
  explicit Count(uint64_t value) : value_(value) {}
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
  // Since takes a snapshot. A count that a client has turned back gives zero.
  [[nodiscard]] Counts Since(const Counts& earlier) const {
    Counts growth = *this;
    for (size_t i = 0; i < kSize; ++i) {
      growth[i] = Count(growth[i].get() - std::min(growth[i].get(), earlier[i].get()));
    }
    return growth;
  }
};

// Operations by the size of their launch: bucket i is for sizes up to 2^i.
struct BatchSizes : Counts<15> {
  void Record(uint32_t batch, uint64_t count = 1) {
    (*this)[std::min<size_t>(std::bit_width(batch - 1), size() - 1)].Add(count);
  }
};

// Operations by latency, in microseconds, with eight buckets to each doubling.
class Latencies {
 public:
  void Record(Duration latency, uint64_t count = 1);
  void AddAll(const Latencies& other) { cells_.AddAll(other.cells_); }
  void TakeAll(Latencies& other) { cells_.TakeAll(other.cells_); }
  [[nodiscard]] Latencies Since(const Latencies& earlier) const;

  // Percentile returns the top of the bucket that holds that fraction, or 0 if there are none.
  [[nodiscard]] uint64_t Percentile(double fraction) const;
  // CountBelow is exact for a bucket's top: a number with at most four significant bits.
  [[nodiscard]] uint64_t CountBelow(uint64_t micros) const;
  [[nodiscard]] uint64_t Total() const { return CountBelow(UINT64_MAX); }
  [[nodiscard]] uint64_t SumOfMicros() const;

 private:
  static constexpr size_t kBuckets = 200;

  // Each bucket's count is followed by the sum of its latencies, so that a call writes to one cache
  // line here.
  alignas(2 * sizeof(Count)) Counts<2 * kBuckets> cells_ = {};
};

struct AlgorithmCounters {
  void RecordDevice(uint32_t batch, Duration latency, uint64_t count = 1) {
    batch_sizes.Record(batch, count);
    latencies.Record(latency, count);
  }
  void RecordCpu(CpuReason reason) { reasons[static_cast<size_t>(reason)].Add(); }
  void AddAll(const AlgorithmCounters& other);
  [[nodiscard]] AlgorithmCounters Since(const AlgorithmCounters& earlier) const {
    return {reasons.Since(earlier.reasons),
            {batch_sizes.Since(earlier.batch_sizes)},
            latencies.Since(earlier.latencies)};
  }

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

enum Algorithm : uint8_t { kRsa, kAes, kHmac, kEcdsa, kEddsa, kMldsa };
inline constexpr auto kAlgorithmNames =
    std::to_array<std::string_view>({"rsa", "aes", "hmac", "ecdsa", "eddsa", "mldsa"});

struct Counters : std::array<AlgorithmCounters, kAlgorithmNames.size()> {
  void AddAll(const Counters& other) {
    for (size_t i = 0; i < size(); ++i) (*this)[i].AddAll(other[i]);
  }
  [[nodiscard]] Counters Since(const Counters& earlier) const {
    Counters growth = {};
    for (size_t i = 0; i < size(); ++i) growth[i] = (*this)[i].Since(earlier[i]);
    return growth;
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
