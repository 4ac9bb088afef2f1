// The GPU memory that an engine takes as it comes to do more, CUDA's context included. That needs a
// process that has not yet used the GPU, and a GPU on which nothing else starts or ends meanwhile.
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "batching/common/devices/choices.h"
#include "batching/common/devices/open.h"
#include "benchmarks/bench.h"
#include "benchmarks/nvml.h"
#include "tests/support/batch.h"

namespace gpussl::test {
namespace {

void Run(gpussl_engine* engine, const Item& item, size_t count) {
  for (const Outcome& outcome : Payload(engine, std::vector(count, item)).Run()) {
    Check(outcome.status);
  }
}

void Measure(const std::string& device) {
  const int number = ParseDevices(device).at(0);
  const std::string address = PciAddressOf(number);
  const std::optional<double> before = MibInUse(address);
  Heading("GPU memory of an engine with the default settings", {"After", "MiB"});
  const auto row = [&](const char* after) {
    const std::optional<double> now = MibInUse(address);
    if (before && now) {
      std::printf("| %s | %.0f |\n", after, *now - *before);
    } else {
      std::printf("| %s | |\n", after);
    }
  };

  const EnginePtr engine = OpenEngine({{"device", device}, {"offload", "always"}});
  const RawKey& key = RawKey::OfSize(2048);
  uint32_t handle = 0;
  Check(gpussl_rsa_import(engine.get(), key.Import(nullptr).get(), &handle));
  Run(engine.get(), {{.rsa_key = handle, .operation = GPUSSL_RSA_SIGN}, key.RandomInput()},
      number == kEmulator ? 1 : 20'000);
  row("RSA-2048 with one key");
  const Item stream = {{.operation = GPUSSL_AES_CTR}, RandomBytes(64 << 10), RandomBytes(16)};
  Run(engine.get(), stream, 1);
  row("One AES message too");
  Run(engine.get(), stream, number == kEmulator ? 2 : 1024);
  row("A large AES payload too");
  Require(SplitOf(StatsOf(engine.get())).cpu == 0, "keeping to the device");
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) try {
  if (argc > 2) {
    std::fprintf(stderr, "usage: %s [DEVICE]\n", argv[0]);
    return 2;
  }
  gpussl::test::Measure(argc == 2 ? argv[1] : "auto");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}
