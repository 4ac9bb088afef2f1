// The measurements of `gpussl tune` and `gpussl estimate`. They throw if something fails.
#pragma once

#include <gpussl/gpussl.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <span>

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/tuning/curve.h"
#include "batching/schemes/scheme.h"
#include "cuda/device/rsa_device.h"

namespace gpussl {

// Each call of a TimedSignatures has the default provider sign once, and returns the CPU time.
class TimedSignatures {
 public:
  explicit TimedSignatures(const Scheme& scheme);
  Duration operator()() const;

 private:
  PkeyPtr key_;
  PkeyCtxPtr context_;  // Null for a key that signs only whole messages.
};

// Each call of a TimedConnections returns a server's CPU time for one connection: accepting it, a
// full TLS 1.3 handshake with X25519 and a P-256 certificate, one byte each way, and closing it.
// The server sleeps for `wait` in the middle, as it would for a GPU.
class TimedConnections {
 public:
  TimedConnections();
  Duration operator()(Duration wait = {}) const;

 private:
  OsslPtr<SSL_CTX, SSL_CTX_free> servers_, clients_;
};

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
