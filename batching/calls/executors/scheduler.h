// One device, and the thread that serves its clients. It is the same in an application and in the
// daemon.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "batching/calls/channel/advice.h"
#include "batching/calls/executors/endpoint.h"
#include "batching/common/devices/placement.h"
#include "batching/common/system/epoll_set.h"
#include "batching/common/system/mapping.h"
#include "cuda/device/device.h"

namespace gpussl {

using DeviceOpener = std::function<Device(int number)>;

// The live threads of a program that have used gpussl. An embedded scheduler stops once there are
// none, since its thread would keep alive a process whose own have all ended. The daemon's has
// null.
using CallerCount = std::atomic<int>;

// What a scheduler's thread shares with other threads. It outlives a thread that a hung device
// never lets go.
struct SchedulerShared {
  explicit SchedulerShared(const CallerCount* its_callers);

  void SetState(DeviceState state, const char* problem = "");
  void SetFamilyState(size_t family, DeviceState state) const;
  // Wake makes the thread look at `arrivals`, `has_stale_grants`, `stopping` and `callers`.
  void Wake() const;

  const CallerCount* const callers;
  Mapping<Board> board;
  // Only the daemon has these. An embedded scheduler holds no descriptor that its program could
  // close.
  std::optional<EpollSet<Endpoint>> poller;  // Of `mailbox`, and each doorbell and alarms.
  Descriptor mailbox;                        // An eventfd.
  std::mutex mutex;
  std::vector<std::shared_ptr<Endpoint>> arrivals;
  std::atomic<bool> has_arrivals = false;
  std::atomic<bool> has_stale_grants = false;
  std::atomic<bool> stopping = false;
  std::atomic<int> families_starting = 0;
  std::atomic<uint32_t> finished = 0;  // A futex.

  std::atomic<bool> needs_new_process = false;  // The device did not start, and cannot in this one.

  Counters counters = {};  // Of its signing kernels. Latency is from arrival to verdict.
  std::atomic<uint32_t> keys = 0;
  std::atomic<uint32_t> queued = 0;
  std::atomic<int64_t> last_progress_ns = 0;  // When it last answered, or had nothing to answer.
  Count expelled;                             // Clients ended for a ProtocolError.
};

class Scheduler {
 public:
  // The constructor returns at once, and the thread calls `open`. It throws if it cannot get a
  // thread, memory or descriptors.
  Scheduler(DeviceOpener open, Placement placement, const CallerCount* callers);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() { Stop(); }

  // Any thread may use these.
  void Attach(std::shared_ptr<Session> session);
  [[nodiscard]] const std::shared_ptr<SchedulerShared>& shared() const { return shared_; }
  [[nodiscard]] Board& board() const { return *shared_->board; }

  // Stop answers what is in flight, wipes the device and ends the thread. If the device hangs, it
  // gives up on the thread after a while. One thread at a time may call it.
  void Stop();

 private:
  std::shared_ptr<SchedulerShared> shared_;
  std::thread thread_;
};

}  // namespace gpussl
