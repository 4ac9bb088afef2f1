// One process's share of a load of full TLS handshakes against a loopback port.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "batching/common/system/clock.h"

namespace gpussl::test {

struct LoadPlan {
  uint16_t port = 0;
  std::string protocol = "tls13";  // Or ecdhe or rsa, which are TLS 1.2.
  int connections = 0;             // Kept busy, in a closed loop; or
  double rate = 0;                 // started each second at random times, whatever the server does.
  size_t file_bytes = 0;           // Asks for the file whose name is its size, and reads it all.
  Time opens, closes;              // Only requests that end in between are timed.
  Duration timeout = 30s;
};

// What all the processes add to. It lies in shared memory.
struct Tally {
  static constexpr size_t kMaxSamples = size_t{1} << 22;

  std::atomic<bool> stop;
  std::atomic<uint64_t> completed, failed, samples;
  float latency_ms[kMaxSamples];  // From when the connection was due until the response.
};

// RunLoad returns once the window has closed, or `stop` is set, and its connections have ended.
void RunLoad(const LoadPlan& plan, Tally& tally);

}  // namespace gpussl::test
