#include "batching/payloads/buffers.h"

#include <cstring>

#include "batching/common/system/readable.h"
#include "batching/payloads/refusal.h"
#include "cuda/base/secret_pages.h"
#include "cuda/device/device.h"

namespace gpussl::payloads {

void* Buffers::Allocate(bulk::Memory kind, size_t size) {
  const size_t real_size = std::max<size_t>(size, 1);
  BulkDevice* const device = device_;
  Owned owned = {.size = size, .kind = device != nullptr ? kind : bulk::Memory::kOrdinary};
  if (device != nullptr) {
    owned.memory = device->Allocate(kind, real_size);
  } else {
    const auto pages = std::make_shared<SecretBytes>(real_size);
    owned.memory = {pages->data(), [pages, size](uint8_t* start) { Wipe(start, size); }};
  }
  uint8_t* const start = owned.memory.get();
  const std::lock_guard lock(mutex_);
  owned_.emplace(start, std::move(owned));
  return start;
}

void Buffers::Free(void* buffer) {
  std::unique_lock lock(mutex_);
  const auto entry = owned_.extract(static_cast<uint8_t*>(buffer));
  lock.unlock();
  if (!entry) {
    throw Refusal("that buffer is not from this engine's gpussl_alloc, or is already free");
  }
}

void Buffers::WipeHostMemory() {
  const std::lock_guard lock(mutex_);
  for (const auto& [start, owned] : owned_) {
    if (owned.kind != bulk::Memory::kDevice) Wipe(owned.memory.get(), owned.size);
  }
}

void Buffers::Copy(void* to, const void* from, size_t size) {
  if (size == 0) return;
  const bulk::Memory to_kind = KindOf(to, size);
  const bulk::Memory from_kind = KindOf(from, size);
  if (to_kind == bulk::Memory::kDevice || from_kind == bulk::Memory::kDevice) {
    device_.load()->Copy(to, from, size);
  } else {
    std::memmove(to, from, size);
  }
}

std::optional<bulk::Memory> Buffers::KindIfOwned(const uint8_t* first, size_t size) {
  const std::lock_guard lock(mutex_);
  const auto found = owned_.lower_bound(first);
  if (found == owned_.end()) return std::nullopt;
  const auto& [start, owned] = *found;
  const size_t offset = reinterpret_cast<uintptr_t>(first) - reinterpret_cast<uintptr_t>(start);
  if (offset >= owned.size) return std::nullopt;
  if (size > owned.size - offset) {
    throw Refusal("a buffer's size runs past the end of its allocation");
  }
  return owned.kind;
}

bulk::Memory Buffers::KindOf(const void* start, size_t size) {
  if (size == 0) return bulk::Memory::kOrdinary;
  const auto* const first = static_cast<const uint8_t*>(start);
  if (const std::optional<bulk::Memory> kind = KindIfOwned(first, size)) return *kind;
  std::string why = "there is no usable GPU";
  try {
    if (BulkDevice* const device = device_) {
      const bulk::Memory kind = device->KindOf(first);
      if (kind != device->KindOf(first + size - 1)) {
        throw Refusal("a buffer spans two kinds of memory");
      }
      return kind;
    }
  } catch (const DeviceError& error) {
    why = error.what();
  }
  if (!CpuCanRead(first)) throw Refusal("the CPU cannot read a buffer, and " + why);
  return bulk::Memory::kOrdinary;
}

}  // namespace gpussl::payloads
