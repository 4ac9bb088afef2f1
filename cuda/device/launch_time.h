// How long an RSA launch should take.
#pragma once

#include <algorithm>
#include <chrono>

#include "cuda/device/rsa_device.h"
#include "cuda/rsa/wide_layout.h"

namespace gpussl {

// LaunchTime estimates the time from a launch's start to its last verdict, if it has the device to
// itself: one job's time, and that again for each further block that a multiprocessor gets. The
// estimate can be out by a factor of two, so a deadline takes a multiple of it, and adds the
// launches that are in flight beside this one.
inline std::chrono::nanoseconds LaunchTime(const DeviceInfo& info, const rsa::Launch& launch) {
  const int limbs = rsa::PrimeLimbs(launch.size);
  const int blocks = launch.plan == rsa::Plan::kWide ? rsa::WideBlocks(launch) : Blocks(launch);
  const auto one_job = info.latency[launch.size][static_cast<int>(launch.plan)] *
                       (launch.exponent_limbs != 0 ? launch.exponent_limbs : limbs) / limbs;
  return one_job * std::max(blocks, info.width) / info.width;
}

}  // namespace gpussl
