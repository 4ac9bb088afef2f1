// The one queue of an engine. Lanes take slices from the front of each payload and the CPU's
// threads from the back, each when it has room, so their shares follow their rates.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>

#include "batching/common/devices/backoff.h"
#include "batching/payloads/backend.h"
#include "batching/payloads/crew.h"

namespace gpussl::payloads {

// Neighbouring messages, of which some may be of another family. An empty slice has no submission.
struct Slice {
  std::shared_ptr<Submission> submission;
  Family family = {};
  size_t first = 0, end = 0;
  uint64_t weight = 0;
};

enum class Health : uint8_t { kWell, kStalled, kFailed };

// The lanes of one backend.
struct Team {
  // WhyNot says why the CPU should have a payload's messages instead. Data on a device that is only
  // stalled waits for it.
  [[nodiscard]] std::optional<CpuReason> WhyNot(const Submission& submission) const {
    if (failed) return CpuReason::kDeviceError;
    if (backend.overdue != 0 && !backend.NeedsDevice(submission)) return CpuReason::kStalled;
    return std::nullopt;
  }

  Backend& backend;
  const Family family;
  const size_t device;
  const cpu_set_t near_cores;
  const Duration deadline;
  std::atomic<bool> failed = false, wants_probe = false;
  std::atomic<Time> next_launch = Time();

  // The queue's mutex guards these.
  std::optional<Crew> crew;
  Backoff backoff;
  std::string problem;
};

// Any thread may use a Queue. A message that it drops, for want of memory or at exit, keeps the
// status that it started with.
class Queue {
 public:
  // One of the CPU's threads starts now, or the constructor throws.
  Queue(size_t cpu_threads, Counters& counters);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { Close(); }

  // AddTeam comes before any Push.
  void AddTeam(Backend& backend, Family family, size_t device, const cpu_set_t& near_cores,
               Duration deadline);
  // `why_cpu` is for the CPU's part of the division. Lanes push back what did not fit a launch.
  void Push(Slice all, Division division = {true, 0}, CpuReason why_cpu = {}) noexcept;
  // Share calls part(i), which must not throw, for each i below `count`, and returns when all have
  // returned. The CPU's threads put this before their own work, and the caller does the rest.
  void Share(size_t count, const std::function<void(size_t)>& part);
  [[nodiscard]] size_t cpu_backlog();
  [[nodiscard]] std::string problem();

  // Close finishes what was pushed, and ends the threads.
  void Close();
  // Halt is for a process that exits. It drops what has not begun, and waits until every thread is
  // at rest. Afterwards only payloads that the calling thread submits are taken.
  void Halt();
  [[nodiscard]] bool is_halting() const { return halting_; }
  // ending_since is when Close or Halt began to wait, or Time::max().
  [[nodiscard]] Time ending_since() const { return ending_since_; }

  // The rest is for lanes. Await returns false when it is time to stop.
  [[nodiscard]] bool HasWork(Team& team);
  [[nodiscard]] bool Await(Team& team, size_t seat);
  // A lane that answers after `latency` gets nothing that the CPU would finish by then.
  [[nodiscard]] Slice TakeFront(Team& team, size_t seat, const Stream& stream, Duration latency);
  void GiveToCpu(const Pending& message, CpuReason reason) noexcept;
  // Report diverts what a team should no longer take.
  void Report(Team& team, Health health, const char* problem = "") noexcept;

 private:
  // What nobody has taken yet of one family's messages in a payload.
  struct Work {
    [[nodiscard]] bool IsFor(const Team& team) const {
      return left.family == team.family && (devices >> team.device & 1) != 0;
    }

    Slice left;
    uint64_t weight;
    uint32_t devices;    // A bit for each that may take from it.
    size_t cpu_threads;  // The seats that may.
    CpuReason why_cpu;
    uint64_t taken_by_cpu = 0;
    Time cpu_began = {};
  };
  using Works = std::list<Work>;
  struct Stray {
    Pending message;
    CpuReason reason;
  };
  struct Chore;

  // These need the mutex.
  void Withhold(Work& work, const Team& team, CpuReason reason);
  [[nodiscard]] Works::iterator FindWork(const Team& team);
  [[nodiscard]] Slice Cut(Works::iterator work, uint64_t weight, bool from_front);
  void AwaitRest(std::unique_lock<std::mutex>& lock);
  // These three unlock it for a while, and return false if there was nothing to do.
  bool DoChore(std::unique_lock<std::mutex>& lock);
  bool DoStray(std::unique_lock<std::mutex>& lock);
  bool DoSlice(size_t seat, std::unique_lock<std::mutex>& lock);
  // The threads run these.
  void ServeCpu(size_t seat);
  void ServeLane(Team& team, size_t seat);

  Counters& counters_;
  std::atomic<bool> halting_ = false;
  std::atomic<Time> ending_since_ = Time::max();
  std::mutex mutex_;  // Guards what follows.
  std::condition_variable at_rest_, chore_done_;
  Works works_;
  std::deque<Stray> strays_;  // Single messages that lanes have given up.
  std::vector<Chore*> chores_;
  std::optional<std::thread::id> exiting_thread_;
  std::list<Team> teams_;
  Crew cpu_;
};

}  // namespace gpussl::payloads
