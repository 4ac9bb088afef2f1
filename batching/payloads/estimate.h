// Where a payload's AES and HMAC end soonest, for offload=auto. This reads no clock.
#pragma once

#include <algorithm>

#include "batching/payloads/validation.h"
#include "cuda/device/launch_builder.h"

namespace gpussl::api {

struct Contenders {
  Duration kib_latency;  // BulkDevice's.
  int width;             // Likewise.
  size_t cpu_threads;
  size_t cpu_backlog;  // Steps that wait for a worker.
  BulkTuning aes;
};

enum class Side : uint8_t { kCpu, kDevice, kBoth };

// Untuned rates are round figures for a server's core with AES-NI and for PCIe 4, in bytes a
// nanosecond.
constexpr Side ChooseSide(const Survey& survey, bulk::Places places, const Contenders& both) {
  const double core_serial = both.aes.cpu_mb_per_s != 0 ? both.aes.cpu_mb_per_s / 1e3 : 1;
  constexpr double kCoreParallel = 5;
  const double bus = both.aes.device_mb_per_s != 0 ? both.aes.device_mb_per_s / 1e3 : 20;
  constexpr double kStaging = 2.5;  // Of one thread that copies ordinary memory in and out.
  constexpr double kCoreMessageNs = 300;
  constexpr double kDeviceMessageNs = 60;
  constexpr double kStepNs = 100'000;
  const auto real = [](auto value) { return static_cast<double>(value); };

  const double messages = real(survey.bulk_messages);
  const double work = real(survey.serial_bytes) / core_serial +
                      real(survey.parallel_bytes) / kCoreParallel + messages * kCoreMessageNs;
  const double cpu =
      std::max(work / std::min(real(both.cpu_threads), messages),
               real(std::max(survey.longest_aes, survey.longest_hash)) / core_serial) +
      kStepNs * real(both.cpu_backlog) / real(both.cpu_threads);

  const double bytes = real(survey.serial_bytes + survey.parallel_bytes);
  const bool staged =
      places.input == bulk::Memory::kOrdinary || places.output == bulk::Memory::kOrdinary;
  const double rate =
      std::min(staged ? kStaging : bus, 1024 * both.width / real(both.kib_latency.count()));
  const Duration slowest =
      std::max(bulk::SerialLatency(bulk::Op::kCbcEncrypt, survey.longest_aes, both.kib_latency),
               bulk::SerialLatency(bulk::Op::kHmac, survey.longest_hash, both.kib_latency));
  const double latency = real((slowest + 2 * bulk::kLaunchLatency).count());
  const double device = latency + std::max(bytes / rate, messages * kDeviceMessageNs);
  constexpr double kLeastSharedNs = 1e6;
  if (std::min(cpu, device) > std::max(kLeastSharedNs, 2 * latency)) return Side::kBoth;
  return cpu < device ? Side::kCpu : Side::kDevice;
}

}  // namespace gpussl::api
