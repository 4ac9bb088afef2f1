// The buffers that an engine allocates, and the kinds of those that it is given.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "cuda/device/bulk_device.h"

namespace gpussl::payloads {

// Any thread may use these methods. They throw Refusal, DeviceError or std::bad_alloc.
class Buffers {
 public:
  // Until Use has had a device, which must outlast this, every buffer is ordinary memory.
  void Use(BulkDevice* device) { device_ = device; }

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

  [[nodiscard]] std::optional<bulk::Memory> KindIfOwned(const uint8_t* first, size_t size);

  std::atomic<BulkDevice*> device_ = nullptr;
  std::mutex mutex_;
  std::map<const uint8_t*, Owned, std::greater<>> owned_;
};

}  // namespace gpussl::payloads
