// From a device's number to the device.
#pragma once

#include <sched.h>

#include <memory>
#include <string>

#include "cuda/device/device.h"

namespace gpussl {

// CUDA's driver is there and failed to start, as it may while a host boots. Only a new process can
// try again.
class CudaDidNotStart : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

[[nodiscard]] inline const DeviceInfo& InfoOf(const Device& device) { return device.rsa->info(); }

// HidesEveryGpu takes the value of CUDA_VISIBLE_DEVICES, or null. CUDA reads that list only as far
// as its first entry that is no index or UUID.
[[nodiscard]] bool HidesEveryGpu(const char* visible);
// CanSeeDriver looks for the last of the driver's files to appear when a host boots. It is false if
// the environment hides every GPU, as it would from a new process too.
[[nodiscard]] bool CanSeeDriver();

// OpenDevice starts a device, or throws DeviceError with the reason and what to do about it.
Device OpenDevice(int number);
// These open a part of it.
[[nodiscard]] ProcessorOpener ProcessorsOf(int number);
std::unique_ptr<RsaDevice> OpenRsaDevice(int number, DeviceUse use);
std::unique_ptr<BulkDevice> OpenBulkDevice(int number, const bulk::Capacity& capacity);

// PciAddressOf returns an address as Linux writes it, or nothing for the emulator or a missing GPU.
std::string PciAddressOf(int number);

// MoveNear keeps this thread on the cores of a device's NUMA node, so that the memory which it pins
// is local too, and returns those cores. `list` overrides what Linux says. Where nothing is known,
// every core counts as near.
cpu_set_t MoveNear(int device_number, const std::string& list);

}  // namespace gpussl
