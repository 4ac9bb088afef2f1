// A GPU or the emulator, as a scheduler sees it.
#pragma once

#include <memory>
#include <stdexcept>

#include "cuda/device/bulk_device.h"
#include "cuda/device/rsa_device.h"

namespace gpussl {

// DeviceError says why a device cannot be opened, or why it can no longer be used.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Device numbers are CUDA's indices, or one of these.
inline constexpr int kFirstUsableGpu = -1;
inline constexpr int kEmulator = -2;

inline constexpr const char* kEmulatorName = "emulator (the kernels on the CPU, not a GPU)";

struct Device {
  std::unique_ptr<BulkDevice> bulk;  // With the lanes of bulk::kSchedulerCapacity.
  std::unique_ptr<RsaDevice> rsa;
  ProcessorOpener processors = {};  // For the families that start at their first use.
};

}  // namespace gpussl
