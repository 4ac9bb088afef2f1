#include "batching/calls/daemon/devices.h"

#include <algorithm>

#include "batching/common/system/event_log.h"
#include "batching/common/system/say.h"

namespace gpussl {
namespace {

constexpr int kStuckTicksForHung = 20;

}  // namespace

Devices::Devices(const DeviceOpener& open, const Hardware& hardware) {
  for (size_t i = 0; i < hardware.devices.size(); ++i) devices_.push_back({{open, hardware.At(i)}});
}

const char* Devices::HealthOf(size_t device) const {
  if (devices_[device].stuck_ticks >= kStuckTicksForHung) return "hung";
  return NameOf(scheduler(device).board().state);
}

bool Devices::IsHealthy(size_t device) const {
  return std::string_view(HealthOf(device)) == NameOf(DeviceState::kReady);
}

size_t Devices::CountHealthy() const {
  size_t count = 0;
  for (size_t i = 0; i < size(); ++i) count += IsHealthy(i) ? 1 : 0;
  return count;
}

bool Devices::IsAnyStarting() const {
  return std::ranges::any_of(devices_, [](const Watched& device) {
    return device.station.scheduler().board().state == DeviceState::kStarting;
  });
}

bool Devices::NeedsNewProcess() const {
  return std::ranges::any_of(devices_, [](const Watched& device) {
    return device.station.scheduler().shared()->needs_new_process.load();
  });
}

void Devices::AwaitStart(Time deadline, bool can_do_without) {
  for (Watched& device : devices_) {
    const Board& board = device.station.scheduler().board();
    const DeviceState state = gpussl::AwaitStart(board, deadline, Sharing::kOtherProcesses);
    device.in_use = state == DeviceState::kReady;
    if (device.in_use) {
      Say("using " + TextOf(board.name) + "; tuning: " + TextOf(board.tuning_source));
      continue;
    }
    const std::string problem =
        state == DeviceState::kStarting ? "the device did not start" : TextOf(board.problem);
    if (!can_do_without) throw std::runtime_error(problem);
    Say("using the CPU for held keys: " + problem);
  }
}

// Counting ticks, where a clock would do, keeps a daemon that was suspended from seeming hung.
void Devices::FindHung(Time now) {
  for (Watched& device : devices_) {
    const SchedulerShared& shared = *device.station.scheduler().shared();
    const Board& board = *shared.board;
    const bool ready = board.state == DeviceState::kReady;
    const bool idle = board.sleeping != 0 && board.backlog == 0;
    const bool late =
        ready && now - FromNanos(shared.last_progress_ns) > 1s + 16 * SlowestLatency(board);
    device.stuck_ticks = late && !idle ? device.stuck_ticks + 1 : 0;
  }
}

bool Devices::Retry(Time now) {
  bool any_is_back = false;
  for (size_t i = 0; i < size(); ++i) any_is_back |= Retry(i, now);
  return any_is_back;
}

bool Devices::Retry(size_t device, Time now) try {
  Watched& watched = devices_[device];
  const bool was_in_use = std::exchange(watched.in_use, IsHealthy(device));
  const std::string name = "device " + std::to_string(device);
  if (watched.in_use) {
    if (!was_in_use) LogEvent(name, name + " works again");
    return !was_in_use;
  }
  if (was_in_use) {
    LogEvent(name, name + " has " + HealthOf(device) +
                       (CountHealthy() != 0 ? "; its clients move to the others"
                                            : "; using the CPU for held keys"));
  }
  if (watched.station.Revive(now, watched.stuck_ticks >= kStuckTicksForHung)) {
    watched.stuck_ticks = 0;
  }
  return false;
} catch (const std::exception& error) {
  LogEvent("resources", std::string("cannot try a device again: ") + error.what());
  return false;
}

void Devices::LogFailedChecks() {
  for (size_t i = 0; i < size(); ++i) {
    const uint64_t failed = SigningOf(scheduler(i).shared()->counters).cpu(CpuReason::kFailedCheck);
    if (failed > std::exchange(devices_[i].failed_checks, failed)) {
      LogEvent("failed check", "a result of device " + std::to_string(i) +
                                   " failed its check and was withheld; either the GPU or a "
                                   "client's key is faulty");
    }
  }
}

void Devices::Publish(const HostView& view, const HostSample& sample, Time now) const {
  for (size_t i = 0; i < size(); ++i) {
    Board& board = scheduler(i).board();
    board.heartbeat_ns = ToNanos(now);
    board.host_load_is_high = view.load_is_high() ? 1 : 0;
    board.contending_callers = view.contended() ? sample.callers : 0;
    board.contended_cores = view.contended() ? sample.cores : 0;
    board.cores_are_full = view.cores_are_full() ? 1 : 0;
  }
}

void Devices::DropStaleGrants() const {
  for (size_t i = 0; i < size(); ++i) {
    scheduler(i).shared()->has_stale_grants = true;
    scheduler(i).shared()->Wake();
  }
}

void Devices::Describe(Status& status) const {
  for (size_t i = 0; i < size(); ++i) {
    const SchedulerShared& shared = *scheduler(i).shared();
    const Board& board = *shared.board;
    const DeviceState state = board.state;
    const bool started = state != DeviceState::kStarting;
    const bool broken = state == DeviceState::kFailed || state == DeviceState::kUnavailable;
    const uint32_t backlog = board.backlog;
    const uint32_t queued = std::min(shared.queued.load(), backlog);
    status.expelled += shared.expelled.get();
    status.devices.push_back({.name = started ? TextOf(board.name) : "",
                              .health = HealthOf(i),
                              .problem = broken ? TextOf(board.problem) : "",
                              .tuning = started ? TextOf(board.tuning_source) : "",
                              .keys = shared.keys,
                              .queued = queued,
                              .running = backlog - queued,
                              .counters = shared.counters});
  }
}

void Devices::Stop() const {
  for (size_t i = 0; i < size(); ++i) scheduler(i).Stop();
}

}  // namespace gpussl
