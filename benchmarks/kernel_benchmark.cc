// The RSA kernels alone: whole operations from the launch to the last verdict, with no scheduler.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <iostream>

#include "cuda/rsa/key_setup.h"
#include "tests/support/direct_device.h"

namespace gpussl::test {
namespace {

void Operations(benchmark::State& state, Device* device, int bits, rsa::Plan plan, int count) {
  const RawKey& key = RawKey::OfSize(bits);
  rsa::KeyImage image;
  const int size = ImageOf(key, image);
  device->StoreKey(0, image);

  const int batch = device->info().max_batch;
  const auto each_stream = [&](auto action) {
    for (int stream = 0; stream * batch < count; ++stream) {
      action(stream, device->jobs(stream).first(std::min(batch, count - stream * batch)));
    }
  };
  each_stream([&](int, std::span<rsa::Job> jobs) {
    for (rsa::Job& job : jobs) FillJob(job, 0, size, key.RandomInput());
  });
  for ([[maybe_unused]] auto iteration : state) {
    each_stream([&](int stream, std::span<rsa::Job> jobs) {
      for (rsa::Job& job : jobs) job.verdict = rsa::kPending;
      device->Start(stream, {.size = size, .plan = plan, .count = static_cast<int>(jobs.size())});
    });
    each_stream([&](int stream, std::span<rsa::Job> jobs) {
      AwaitVerdicts(*device, stream, static_cast<int>(jobs.size()));
      if (jobs.back().verdict != rsa::kPassed) state.SkipWithError("a result failed its check");
    });
  }
  state.SetItemsProcessed(state.iterations() * count);
}

void KeySetup(benchmark::State& state, int bits) {
  rsa::PrivateKey key = {};
  CopyKey(RawKey::OfSize(bits).numbers(), key);
  rsa::KeyImage image;
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(rsa::PrepareKey(key, image));
  }
}

void Register(Device* device, const std::string& name, std::initializer_list<int> latency_counts,
              std::initializer_list<int> throughput_counts) {
  for (const int bits : {1024, 2048, 3072, 4096}) {
    const auto add = [&](const char* plan_name, rsa::Plan plan, int count) {
      const std::string title =
          name + "/rsa" + std::to_string(bits) + "/" + plan_name + "/" + std::to_string(count);
      benchmark::RegisterBenchmark(title.c_str(), Operations, device, bits, plan, count)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    };
    for (const int count : latency_counts) add("latency_plan", rsa::Plan::kLatency, count);
    for (const int count : throughput_counts) add("throughput_plan", rsa::Plan::kThroughput, count);
  }
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) {
  using namespace gpussl;  // NOLINT(google-build-using-namespace)
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;

  std::unique_ptr<Device> gpu;
  try {
    gpu = OpenDevice(kFirstUsableGpu);
    benchmark::AddCustomContext("gpu", gpu->info().name);
    test::Register(gpu.get(), "gpu", {1, 128, 256}, {1, 256, 512, 8192});
  } catch (const DeviceError& error) {
    std::cerr << "Skipping the GPU: " << error.what() << "\n";
  }
  const std::unique_ptr<Device> emulator = OpenDevice(kEmulator);
  test::Register(emulator.get(), "emulator", {1}, {});
  for (const int bits : {2048, 4096}) {
    benchmark::RegisterBenchmark(("key_setup/rsa" + std::to_string(bits)).c_str(), test::KeySetup,
                                 bits)
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
