// The buffers that an engine allocates, and the kinds of those that it is given.
#pragma once

#include <map>
#include <mutex>

#include "cuda/device/bulk_device.h"

namespace gpussl::payloads {

// Any thread may use these methods. They throw Refusal, DeviceError or std::bad_alloc.
class Buffers {
 public:
  // Use comes before any other call. Without it, every buffer is ordinary memory.
  void Use(std::shared_ptr<BulkDevice> device) { device_ = std::move(device); }

  [[nodiscard]] void* Allocate(bulk::Memory kind, size_t size);
  void Free(void* buffer);
  void Copy(void* to, const void* from, size_t size);
  [[nodiscard]] bulk::Memory KindOf(const void* start, size_t size);
  // WipeHostMemory is for buffers that cannot be freed.
  void WipeHostMemory();

 private:
  struct Owned {
    bulk::Allocation memory;
    size_t size;
    bulk::Memory kind;
  };

  std::shared_ptr<BulkDevice> device_;
  std::mutex mutex_;
  std::map<const uint8_t*, Owned, std::greater<>> owned_;
};

}  // namespace gpussl::payloads
