// The signing kernels alone: whole operations from the launch to the last verdict, with no
// scheduler.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <map>
#include <set>

#include "batching/common/devices/open.h"
#include "cuda/rsa/key_setup.h"
#include "tests/support/direct_device.h"
#include "tests/support/direct_family.h"

namespace gpussl::test {
namespace {

void Operations(benchmark::State& state, RsaDevice* device, int bits, rsa::Plan plan, int count) {
  const RawKey& key = RawKey::OfSize(bits);
  rsa::KeyImage image;
  const int size = ImageOf(key, image);
  device->StoreKey(0, image);

  const int batch = device->info().max_batch;
  const auto each_stream = [&](auto action) {
    for (int stream = 0; stream * batch < count; ++stream) {
      action(stream, device->tasks(stream).first(std::min(batch, count - stream * batch)));
    }
  };
  each_stream([&](int, std::span<rsa::Task> tasks) {
    for (rsa::Task& task : tasks) FillTask(task, 0, size, key.RandomInput());
  });
  const auto start = [&](int stream, std::span<rsa::Task> tasks) {
    for (rsa::Task& task : tasks) task.verdict = kTaskPending;
    device->Start(stream, {size, plan, static_cast<int>(tasks.size()), rsa::PrimeLimbs(size)});
  };
  const auto await = [&](int stream, std::span<rsa::Task> tasks) {
    AwaitVerdicts(*device, stream, static_cast<int>(tasks.size()));
    const auto passed = [](const rsa::Task& task) { return task.verdict == kTaskPassed; };
    if (!std::ranges::all_of(tasks, passed)) state.SkipWithError("a result failed its check");
  };
  // With every stream in use the load is steady: each starts again as soon as it is done.
  const int rounds = count == batch * device->info().streams ? 4 : 1;
  for ([[maybe_unused]] auto iteration : state) {
    each_stream(start);
    for (int round = 1; round < rounds; ++round) {
      each_stream([&](int stream, std::span<rsa::Task> tasks) {
        await(stream, tasks);
        start(stream, tasks);
      });
    }
    each_stream(await);
  }
  state.SetItemsProcessed(state.iterations() * count * rounds);
}

void KeySetup(benchmark::State& state, int bits) {
  rsa::PrivateKey key = {};
  CopyKey(RawKey::OfSize(bits).numbers(), key);
  rsa::KeyImage image;
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(rsa::PrepareKey(key, image));
  }
}

void Register(RsaDevice* device, const std::string& name, rsa::Plan plan,
              std::initializer_list<int> counts) {
  for (const int bits : {1024, 2048, 3072, 4096}) {
    if (device->info().latency[bits / 1024 - 1][static_cast<int>(plan)].count() == 0) continue;
    for (const int count : counts) {
      const std::string title = name + "/rsa" + std::to_string(bits) + "/" + std::to_string(count);
      benchmark::RegisterBenchmark(title.c_str(), Operations, device, bits, plan, count)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
}

// MostTasks keeps the outputs within 32 MiB.
int MostTasks(const Scheme& scheme, const Limits& limits) {
  return std::min(1536 * limits.multiprocessors,
                  static_cast<int>((32 << 20) / scheme.longest_output));
}

// One launch, from the host's memory to the host's memory, with the nonce and the check.
void Signatures(benchmark::State& state, const Scheme* scheme, int device_number, int most,
                int plan, int count) {
  static auto& opened = *new std::map<std::pair<const Scheme*, int>, DirectFamily>;
  const auto [found, is_new] =
      opened.try_emplace({scheme, device_number}, *scheme, device_number, most);
  DirectFamily& device = found->second;
  if (is_new) {
    const void* const key = device.Upload(device.family().Sample(scheme->kernel_size).image);
    Bytes input(64);
    for (int i = 0; i < most; ++i) {
      std::memcpy(input.data(), &i, sizeof(i));
      device.Stage(i, key, input);
    }
  }
  device.Run(plan, count);
  for ([[maybe_unused]] auto iteration : state) {
    ++device.seed()[0];
    device.Run(plan, count);
  }
  for (int i = 0; i < count; ++i) {
    if (!device.Passed(i)) return state.SkipWithError("a signature failed its check");
  }
  state.SetItemsProcessed(state.iterations() * count);
}

void RegisterFamilies(int device_number) {
  const Processor::Info info = ProcessorsOf(device_number)(1)->info();
  for (const Scheme& scheme : Schemes()) {
    if (!scheme.has_kernel() || scheme.input == InputKind::kBlock) continue;
    const int most = info.is_emulator ? 1 : MostTasks(scheme, info.limits);
    const auto plans =
        FamilyNumbered(scheme.kernel_family).PlansFor(scheme.kernel_size, info.limits, most);
    for (int plan = 0; plan < std::ssize(plans); ++plan) {
      const std::string name = std::string(info.is_emulator ? "emulator_" : "") +
                               (plan == 0 ? "latency" : "throughput") + "_plan/" +
                               std::string(scheme.name) + "/";
      const int wave = plans[plan].wave;
      for (const int count : std::set{1, wave, plan == 0 ? 4 * wave : most}) {
        if (count > std::min(most, plans[plan].most_tasks)) continue;
        benchmark::RegisterBenchmark((name + std::to_string(count)).c_str(), Signatures, &scheme,
                                     device_number, most, plan, count)
            ->UseRealTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) {
  using namespace gpussl;  // NOLINT(google-build-using-namespace)
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;

  std::unique_ptr<RsaDevice> calls;
  std::unique_ptr<RsaDevice> payloads;
  try {
    calls = OpenRsaDevice(kFirstUsableGpu, DeviceUse::kCalls);
    payloads = OpenRsaDevice(kFirstUsableGpu, DeviceUse::kPayloads);
    benchmark::AddCustomContext("gpu", calls->info().name);
    test::Register(calls.get(), "latency_plan", rsa::Plan::kLatency, {1, 32, 66, 67, 132});
    test::Register(calls.get(), "throughput_plan", rsa::Plan::kThroughput,
                   {1, 128, 256, 512, 8192});
    test::Register(payloads.get(), "wide_plan", rsa::Plan::kWide, {1, 4096, 8000, 65536});
    test::RegisterFamilies(kFirstUsableGpu);
  } catch (const DeviceError& error) {
    std::cerr << "Skipping the GPU: " << error.what() << "\n";
  }
  const std::unique_ptr<RsaDevice> emulator = OpenRsaDevice(kEmulator, DeviceUse::kCalls);
  test::Register(emulator.get(), "emulator", rsa::Plan::kLatency, {1});
  test::RegisterFamilies(kEmulator);
  for (const int bits : {2048, 4096}) {
    benchmark::RegisterBenchmark(("key_setup/rsa" + std::to_string(bits)).c_str(), test::KeySetup,
                                 bits)
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
