#include "batching/schemes/rsa/payload_plan.h"

#include <algorithm>

#include "cuda/device/plans.h"

namespace gpussl {
namespace {

using std::chrono::nanoseconds;

nanoseconds ThroughputTime(const DeviceInfo& info, int size, size_t tasks) {
  if (tasks == 0) return {};
  return std::max(info.latency[size][static_cast<int>(rsa::Plan::kThroughput)],
                  info.throughput_share[size] * static_cast<int64_t>(tasks));
}

// A wave has a block for each half of this many segments.
size_t SegmentsInWave(const DeviceInfo& info) { return std::max(info.width / 2, 1); }

// Spread divides `operations` among the streams, so that their lanes pad side by side.
size_t Spread(const DeviceInfo& info, size_t operations, size_t unit) {
  const size_t units = (operations - 1) / info.streams / unit + 1;
  return std::min(units, info.max_batch / unit) * unit;
}

}  // namespace

RsaDivision DividePayload(const DeviceInfo& info, const RsaTuning& tuned, int size,
                          size_t operations) {
  RsaDivision best = {.time = ThroughputTime(info, size, operations)};
  const int full = rsa::WideTasksPerBlock(size);
  const nanoseconds wave_time = WideBlockTime(info, size, full);
  if (wave_time == nanoseconds() || tuned.wide_from == kNeverWorthwhile) return best;
  // The tuned number is for full blocks, so a smaller payload may still gain by emptier ones.
  if (tuned.wide_from != 0 && operations >= tuned.wide_from) best.time = nanoseconds::max();

  const size_t wave = SegmentsInWave(info) * full;
  const size_t waves = operations / wave;
  const size_t rest = operations % wave;
  for (int rows = waves == 0 ? rsa::kTasksPerGroup : 0; rows <= full; rows += rsa::kTasksPerGroup) {
    const size_t in_last_wave = std::min(rest, SegmentsInWave(info) * rows);
    const nanoseconds time = wave_time * static_cast<int64_t>(waves) +
                             (rows == 0 ? nanoseconds() : WideBlockTime(info, size, rows)) +
                             ThroughputTime(info, size, rest - in_last_wave);
    if (time < best.time) best = {waves * wave, in_last_wave, rows, time};
  }
  return best;
}

size_t LeastRsaLaunch(const DeviceInfo& info) { return std::min(info.width, info.max_batch); }

RsaPortion PortionAfter(const DeviceInfo& info, const RsaTuning& tuned, int size, size_t operations,
                        size_t done) {
  const RsaDivision division = DividePayload(info, tuned, size, operations);
  const size_t wide = division.in_whole_waves + division.in_last_wave;
  if (done < wide) {
    const bool is_whole = done < division.in_whole_waves;
    const int rows = is_whole ? rsa::WideTasksPerBlock(size) : division.last_rows;
    const size_t end = is_whole ? division.in_whole_waves : wide;
    return {std::min(Spread(info, operations, rows), end - done), rows};
  }
  // The wide launches have most of the streams. In several launches the rest would take turns on
  // the others, and each turn would hold multiprocessors that it does not fill.
  if (wide != 0) return {static_cast<size_t>(info.max_batch), 0};
  return {std::max(LeastRsaLaunch(info), Spread(info, std::max<size_t>(operations, 1), 2)), 0};
}

bool WideIsQuicker(const DeviceInfo& info, int size, int rows, std::span<const rsa::Task> tasks) {
  nanoseconds blocks = {};
  ForEachSegment(tasks, rows, [&](std::span<const rsa::Task> segment) {
    blocks += 2 * WideBlockTime(info, size, static_cast<int>(segment.size()));
  });
  return blocks <= info.throughput_share[size] * info.width * std::ssize(tasks);
}

}  // namespace gpussl
