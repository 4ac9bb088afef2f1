#include "cuda/device/key_table.h"

namespace gpussl {
namespace {

constexpr size_t kAlignment = 128;
constexpr size_t kLeastGrowthBytes = size_t{1} << 20;
constexpr size_t kMostGrowthBytes = size_t{64} << 20;

// A device that has really failed says so at its next launch.
void* AllocateForKeys(Processor& processor, size_t bytes) try {
  return processor.Allocate(bytes);
} catch (const DeviceError& error) {
  throw NoRoomForKey(error.what());
}

}  // namespace

KeyTable::KeyTable(Processor& processor, size_t image_bytes)
    : processor_(processor), stride_((image_bytes + kAlignment - 1) / kAlignment * kAlignment) {}

void* KeyTable::Store(std::span<const std::byte> image) {
  if (free_.empty()) {
    const size_t bytes = std::clamp(places_ * stride_, kLeastGrowthBytes, kMostGrowthBytes);
    const size_t more = std::max<size_t>(bytes / stride_, 1);
    free_.reserve(places_ + more);  // So that Wipe needs no memory.
    auto* const start = static_cast<std::byte*>(AllocateForKeys(processor_, more * stride_));
    for (size_t i = more; i-- != 0;) free_.push_back(start + i * stride_);
    places_ += more;
  }
  void* const place = free_.back();
  processor_.Upload(place, image);
  free_.pop_back();
  return place;
}

void KeyTable::Wipe(void* image) {
  processor_.Clear(image, stride_);
  free_.push_back(image);
}

}  // namespace gpussl
