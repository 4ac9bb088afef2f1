// Room on a device for key images of one size, which is taken as it is needed.
#pragma once

#include <vector>

#include "cuda/device/device.h"
#include "cuda/device/processor.h"

namespace gpussl {

// The device has no memory for another key, but may go on with those that it has.
class NoRoomForKey : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// One thread at a time may use a KeyTable. Its methods throw DeviceError.
class KeyTable {
 public:
  KeyTable(Processor& processor, size_t image_bytes);

  // Store returns the image's address on the device, which is aligned to 128 bytes. It may throw
  // NoRoomForKey.
  [[nodiscard]] void* Store(std::span<const std::byte> image);
  // Wipe takes an address that no task in flight names.
  void Wipe(void* image);

 private:
  Processor& processor_;
  const size_t stride_;
  size_t places_ = 0;
  std::vector<void*> free_;
};

}  // namespace gpussl
