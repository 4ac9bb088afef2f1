// The measurements of `gpussl tune`. They throw if something fails.
#pragma once

#include <gpussl/gpussl.h>

#include <algorithm>
#include <span>

#include "batching/common/system/clock.h"
#include "batching/common/tuning/curve.h"
#include "cuda/device/rsa_device.h"

namespace gpussl {

// These two are for one core, with the default provider. The handshake is a server's part
// of TLS 1.3 inside libssl, with X25519 and a P-256 certificate.
double RsaSecondsOnCpu(int bits);
double HandshakeSecondsOnCpu();

// A curve ends early where the device is slow. This one is empty for a plan that it cannot run.
Curve MeasurePlan(RsaDevice& device, int size, rsa::Plan plan);
// This one is of messages of kTunedMessageBytes in pinned memory.
inline constexpr size_t kTunedMessageBytes = 16 << 10;
Curve MeasurePayloads(gpussl_engine* engine, gpussl_operation operation, uint32_t most);

// MedianSeconds repeats `run` for about `budget`, at least once.
double MedianSeconds(Duration budget, const auto& run) {
  std::vector<Duration> times;
  for (const Time end = Clock::now() + budget; times.empty() || Clock::now() < end;) {
    times.push_back(run());
  }
  std::ranges::sort(times);
  return std::chrono::duration<double>(times[(times.size() - 1) / 2]).count();
}

}  // namespace gpussl
