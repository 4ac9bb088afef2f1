// Who can do a message. The messages of a payload go into the queue family by family.
#pragma once

#include <cstddef>
#include <cstdint>

#include "batching/schemes/payload_kernels.h"

namespace gpussl::payloads {

// The first families each have a Backend on each device, and their messages can share a launch.
using Family = uint8_t;
inline constexpr Family kBulkFamily = 0;
inline constexpr Family kFirstKernelFamily = 1;  // One follows for each family of signing kernels.
inline constexpr Family kDeviceFamilies = kFirstKernelFamily + kMostKernelFamilies;
inline constexpr Family kCpuFamily = kDeviceFamilies;  // Keys that no kernel takes.
inline constexpr Family kHeldFamily = kCpuFamily + 1;  // Keys that the daemon holds.
inline constexpr Family kFamilies = kHeldFamily + 1;

// A key's handle says its family, so that cutting a payload into slices looks no key up.
constexpr uint32_t MakeHandle(uint32_t serial, Family family) {
  return serial * kFamilies + family;
}
constexpr Family FamilyOfHandle(uint32_t handle) { return handle % kFamilies; }

}  // namespace gpussl::payloads
