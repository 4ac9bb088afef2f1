#include <stdexcept>
#include <thread>

#include "batching/commands/cli/measure.h"

namespace gpussl {
namespace {

constexpr Duration kEachPoint = 30ms;
constexpr double kLongestSeconds = 0.2;

// Sweep doubles the batch, but tries each of the first eight multiples of `step`.
Curve Sweep(uint32_t most, uint32_t step, const auto& run) {
  Curve curve;
  for (uint32_t batch = 1; batch <= most;) {
    curve.push_back({batch, MedianSeconds(kEachPoint, [&] {
                       const Time start = Clock::now();
                       run(batch);
                       return Clock::now() - start;
                     })});
    if (curve.back().seconds > kLongestSeconds || batch == most) break;
    const bool fine = batch < 8 * step;
    batch = batch < step ? std::min(2 * batch, step) : batch + (fine ? step : batch);
    batch = std::min(batch, most);
  }
  return curve;
}

void Check(gpussl_status status) {
  if (status != GPUSSL_OK) throw std::runtime_error(gpussl_last_error());
}

}  // namespace

// The kernels take the same time for any values, so a blank key will do.
Curve MeasurePlan(RsaDevice& device, int size, rsa::Plan plan) {
  const DeviceInfo& info = device.info();
  if (info.latency[size][static_cast<int>(plan)] == 0ns) return {};
  const auto limbs = static_cast<uint32_t>(rsa::PrimeLimbs(size));
  device.StoreKey(0, {.public_exponent = 65537, .exponent_limbs = limbs});

  const auto run = [&](uint32_t batch) {
    std::vector<std::span<rsa::Task>> launches;
    for (int stream = 0; batch != 0; ++stream) {
      const auto tasks = device.tasks(stream).first(std::min<size_t>(batch, info.max_batch));
      for (rsa::Task& task : tasks) task.verdict = kTaskPending;
      device.Start(stream, {size, plan, static_cast<int>(tasks.size()), static_cast<int>(limbs)});
      batch -= launches.emplace_back(tasks).size();
    }
    const Time patience = Clock::now() + 5ms;
    for (size_t stream = 0; stream < launches.size(); ++stream) {
      for (rsa::Task& task : launches[stream]) {
        while (VerdictOf(task) == kTaskPending) {
          if (Clock::now() < patience) continue;
          device.CheckHealth(static_cast<int>(stream));
          std::this_thread::sleep_for(50us);
        }
      }
    }
  };
  return Sweep(info.streams * info.max_batch, (info.width + 1) / 2, run);
}

Curve MeasurePayloads(gpussl_engine* engine, gpussl_operation operation, uint32_t most) {
  const size_t bytes = most * kTunedMessageBytes;
  void* buffer = nullptr;
  Check(gpussl_alloc(engine, GPUSSL_MEMORY_PINNED, bytes, &buffer));
  constexpr uint32_t kKey = 16;
  const std::vector<uint8_t> keys(size_t{most} * kKey);
  std::vector<gpussl_result> results(most);
  std::vector<gpussl_message> messages;
  messages.reserve(most);
  for (uint32_t i = 0; i < most; ++i) {
    messages.push_back({.input_offset = i * kTunedMessageBytes,
                        .input_length = kTunedMessageBytes,
                        .output_offset = i * kTunedMessageBytes,
                        .key_offset = i * kKey,
                        .key_length = kKey,
                        .mac_key_offset = i * kKey,
                        .mac_key_length = kKey,
                        .operation = static_cast<uint8_t>(operation)});
  }
  Curve curve = Sweep(most, most, [&](uint32_t batch) {
    const gpussl_payload payload = {buffer,          bytes,          buffer,
                                    bytes,           keys.data(),    keys.size(),
                                    messages.data(), results.data(), batch};
    gpussl_job* job = nullptr;
    Check(gpussl_submit(engine, &payload, &job, nullptr));
    Check(gpussl_wait(job));
  });
  Check(gpussl_free(engine, buffer));
  return curve;
}

}  // namespace gpussl
