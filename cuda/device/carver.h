// Divides one allocation into arrays.
#pragma once

#include <cstdint>
#include <span>

#include "cuda/device/bulk_device.h"

namespace gpussl::bulk {

class Carver {
 public:
  // AllocateFor calls `lay_out` with a Carver twice: to measure, and then to hand out the memory.
  static Allocation AllocateFor(BulkDevice& device, Memory kind, const auto& lay_out) {
    Carver measurer(nullptr);
    lay_out(measurer);
    Allocation memory = device.Allocate(kind, measurer.used_);
    Carver carver(memory.get());
    lay_out(carver);
    return memory;
  }

  template <typename T>
  std::span<T> Take(size_t count) {
    constexpr size_t kAlignment = 256;
    const size_t start = used_;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    if (base_ == nullptr) return {};
    return {reinterpret_cast<T*>(base_ + start), count};
  }

 private:
  explicit Carver(uint8_t* base) : base_(base) {}

  uint8_t* const base_;
  size_t used_ = 0;
};

}  // namespace gpussl::bulk
