#include "batching/calls/executors/scheduler.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <cstdio>

#include "batching/calls/executors/service_loop.h"
#include "batching/common/devices/open.h"
#include "batching/common/system/threads.h"
#include "batching/common/tuning/tuning_file.h"
#include "cuda/base/secret_pages.h"

namespace gpussl {
namespace {

constexpr Duration kLongestStart = 20s;

// Describe returns the tuning that it finds for the device.
Tuning Describe(const Device& device, const std::string& tuning_file, Board& board) {
  const DeviceInfo& info = InfoOf(device);
  const TuningInUse in_use = LoadTuning(tuning_file, info.name);
  board.aes = in_use.tuning.aes;
  board.hmac = in_use.tuning.hmac;
  std::snprintf(board.tuning_source, sizeof(board.tuning_source), "%s", in_use.source.c_str());
  board.kib_latency_ns = device.bulk->kib_latency().count();
  std::snprintf(board.name, sizeof(board.name), "%s", info.name.c_str());
  board.width = info.width;
  return in_use.tuning;
}

// CUDA's runtime never gets over a failed start, so it is not tried during a shortage. New
// descriptors take the lowest free numbers, so it is enough that the highest are free.
void RequireRoomForCuda() {
  std::array<pollfd, 64> highest = {};
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  int number = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
  for (pollfd& entry : highest) entry.fd = --number;
  poll(highest.data(), highest.size(), 0);
  if (!std::ranges::all_of(highest,
                           [](const pollfd& entry) { return entry.revents == POLLNVAL; })) {
    throw DeviceError("too few file descriptors are free to start CUDA; raise ulimit -n");
  }
  constexpr size_t kDriverBytes = size_t{256} << 20;
  const SecretBytes untouched(kDriverBytes);
}

void RunThread(const DeviceOpener& open, const Placement& placement, SchedulerShared& shared) {
  try {
    if (placement.number != kEmulator) RequireRoomForCuda();
    shared.board->near_cores = MoveNear(placement.number, placement.cores);
    Device device = open(placement.number);
    const Tuning tuning = Describe(device, placement.tuning_file, *shared.board);
    ServiceLoop loop(shared, device, tuning);
    shared.SetState(DeviceState::kReady);
    loop.Run();
  } catch (const std::exception& error) {
    shared.needs_new_process = dynamic_cast<const CudaDidNotStart*>(&error) != nullptr;
    const bool started = shared.board->state != DeviceState::kStarting;
    shared.SetState(started ? DeviceState::kFailed : DeviceState::kUnavailable, error.what());
  }
  shared.finished = 1;
  FutexWakeAll(shared.finished, Sharing::kThisProcess);
}

}  // namespace

SchedulerShared::SchedulerShared(const CallerCount* its_callers)
    : callers(its_callers),
      board(callers != nullptr ? Sharing::kThisProcess : Sharing::kOtherProcesses, Access::kRead) {
  if (callers != nullptr) return;
  mailbox = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
  if (!poller.emplace().Add(mailbox, EPOLLIN | EPOLLET, nullptr)) ThrowErrno("epoll_ctl");
}

void SchedulerShared::Wake() const {
  if (!mailbox) return WakeEmbeddedScheduler(*board);
  eventfd_write(mailbox.get(), 1);
}

void SchedulerShared::SetState(DeviceState state, const char* problem) {
  if (board->state != DeviceState::kStarting && board->state != DeviceState::kReady) return;
  if (*problem != '\0') std::snprintf(board->problem, sizeof(board->problem), "%s", problem);
  board->state = state;
  FutexWakeAll(board->state, board.sharing());
  if (state == DeviceState::kReady) return;
  for (size_t family = 0; family < kMostKernelFamilies; ++family) SetFamilyState(family, state);
}

void SchedulerShared::SetFamilyState(size_t family, DeviceState state) const {
  board->family_state[family] = state;
  FutexWakeAll(board->family_state[family], board.sharing());
}

Scheduler::Scheduler(DeviceOpener open, Placement placement, const CallerCount* callers)
    : shared_(std::make_shared<SchedulerShared>(callers)),
      thread_(StartThread("gpussl", [open = std::move(open), placement = std::move(placement),
                                     shared = shared_] { RunThread(open, placement, *shared); })) {}

void Scheduler::Attach(std::shared_ptr<Session> session) {
  auto endpoint = std::make_shared<Endpoint>(std::move(session));
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->arrivals.push_back(std::move(endpoint));
    shared_->has_arrivals = true;
  }
  shared_->Wake();
}

void Scheduler::Stop() {
  if (!thread_.joinable()) return;
  // The last thread of a process runs its exit handlers.
  if (thread_.get_id() == std::this_thread::get_id()) return thread_.detach();
  shared_->stopping = true;
  shared_->Wake();

  const DeviceState state =
      AwaitStart(board(), Clock::now() + kLongestStart, shared_->board.sharing());
  Duration patience = state == DeviceState::kStarting ? 0s : 2s + 8 * SlowestLatency(board());
  if (shared_->families_starting != 0) patience += kLongestStart;
  const Time asked = Clock::now();
  while (shared_->finished == 0) {
    const Time deadline = std::max(asked, FromNanos(shared_->last_progress_ns)) + patience;
    if (Clock::now() >= deadline) return thread_.detach();
    FutexWait(shared_->finished, 0, deadline, Sharing::kThisProcess);
  }
  thread_.join();
}

}  // namespace gpussl
