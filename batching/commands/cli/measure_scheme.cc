#include "batching/commands/cli/measure_scheme.h"

#include <thread>

#include "batching/commands/cli/measure.h"
#include "batching/common/devices/open.h"
#include "batching/schemes/private_key.h"
#include "batching/schemes/signing_kernel.h"

namespace gpussl {
namespace {

constexpr Duration kEachFigure = 50ms;
constexpr size_t kInputBytes = 64;

// TimeLaunches runs `count` tasks on each of that many streams.
Duration TimeLaunches(SigningKernel& kernel, const SigningKernel::Stored& key, int streams,
                      int count) {
  using Task = SigningKernel::Task;
  const auto each_task = [&](const auto& visit) {
    for (int i = 0; i < streams * count; ++i) visit(Task{i / count, i % count, *key.scheme});
  };
  BlindingSource randomness;
  each_task([&](const Task& task) {
    std::ranges::fill(kernel.Stage(task, {key.key, kInputBytes}, randomness), 1);
  });
  const Time start = Clock::now();
  for (int stream = 0; stream < streams; ++stream) {
    kernel.Start(stream, *key.scheme, count, {.in_flight = static_cast<size_t>(streams * count)});
  }
  each_task([&](const Task& task) {
    while (kernel.VerdictOf(task) == SigningKernel::Verdict::kPending) {
      kernel.CheckHealth(task.stream);
      std::this_thread::yield();
    }
    if (kernel.VerdictOf(task) != SigningKernel::Verdict::kPassed) {
      throw DeviceError("the device made a wrong signature");
    }
  });
  const Duration took = Clock::now() - start;
  each_task([&](const Task& task) { kernel.Wipe(task); });
  return took;
}

}  // namespace

SchemeCosts MeasureScheme(const Scheme& scheme, int device_number) {
  const std::unique_ptr<PrivateKey> key = OpenPrivateKey(GenerateKey(scheme).get());
  const double on_cpu = MedianSeconds(kEachFigure, TimedSignatures(scheme));

  const std::unique_ptr<SigningKernel> kernel =
      OpenKernel(scheme.kernel_family, ProcessorsOf(device_number), DeviceUse::kCalls);
  Wiped<DeviceKeyBytes> bytes;
  const SigningKernel::Stored stored =
      kernel->StoreKey(std::span(bytes).first(key->CopyForDevice(bytes)));
  if (stored.outcome != Outcome::kDone) throw DeviceError("the device did not take a key");
  const auto seconds = [&](int streams, int count) {
    return MedianSeconds(kEachFigure,
                         [&] { return TimeLaunches(*kernel, stored, streams, count); });
  };
  const SigningKernel::Shape shape = kernel->shape();
  return {on_cpu, seconds(1, 1),
          shape.streams * shape.max_batch / seconds(shape.streams, shape.max_batch)};
}

}  // namespace gpussl
