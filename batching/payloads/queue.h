// The one queue of an engine. Lanes take slices from the front of each payload and the CPU's
// threads from the back, each when it has room, so their shares follow their rates.
#pragma once

#include <array>
#include <deque>
#include <list>
#include <optional>
#include <string>

#include "batching/payloads/lane_group.h"

namespace gpussl::payloads {

// Any thread may use a Queue. A message that it drops, for want of memory or at exit, keeps the
// status that it started with.
class Queue final : public LoopRunner {
 public:
  using LaneBody = void (*)(Queue& queue, LaneGroup& group, size_t number);

  // One of the CPU's threads starts now, or the constructor throws.
  Queue(size_t cpu_threads, Counters& counters);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { Close(); }

  // AddLanes adds all the groups, or throws and adds none. Each of their threads runs `body`.
  void AddLanes(std::list<LaneGroup> groups, LaneBody body);
  // `why_cpu` is for the CPU's part of the division.
  void Push(Slice all, Division division, CpuReason why_cpu) noexcept;
  void ParallelFor(size_t count, const std::function<void(size_t)>& part) override;
  // cpu_backlog counts the payloads and messages that wait for one of the CPU's threads.
  [[nodiscard]] size_t cpu_backlog();
  [[nodiscard]] std::string problem();
  [[nodiscard]] Counters& counters() { return counters_; }

  // Close finishes what was pushed, and ends the threads.
  void Close();
  // Halt is for a process that exits. It drops what has not begun, and waits until every thread is
  // asleep. Afterwards only payloads that the calling thread submits are taken.
  void Halt();
  [[nodiscard]] bool is_halting() const { return is_halting_; }
  // ending_since is when Close or Halt began to wait, or Time::max().
  [[nodiscard]] Time ending_since() const { return ending_since_; }

  // The rest is for lanes. AwaitWork returns false when it is time to stop.
  [[nodiscard]] bool HasWork(LaneGroup& group);
  [[nodiscard]] bool AwaitWork(LaneGroup& group, size_t lane);
  // A lane that answers after `latency` gets nothing that the CPU would finish by then.
  [[nodiscard]] Slice TakeFront(LaneGroup& group, size_t lane, SliceTaker& taker, Duration latency);
  // PutBack takes what did not fit a launch.
  void PutBack(Slice rest) noexcept;
  void GiveToCpu(const Pending& message, CpuReason reason) noexcept;
  // Report diverts what a group should no longer take.
  void Report(LaneGroup& group, Health health, const char* problem = "") noexcept;

 private:
  // What nobody has taken yet of one family's messages in a payload.
  struct Work {
    [[nodiscard]] bool IsFor(const LaneGroup& group) const {
      return left.family == group.family && (devices >> group.device & 1) != 0;
    }
    [[nodiscard]] bool CpuWillEndWithin(Duration time) const;
    [[nodiscard]] uint64_t CpuSliceWeight() const;

    Slice left;
    uint64_t whole_weight = 0;
    uint32_t devices = 0;    // A bit for each that may take from it.
    size_t cpu_threads = 0;  // Those with a lower number may.
    CpuReason why_cpu = {};
    uint64_t taken_by_cpu = 0;
    Time cpu_began = {};
  };
  using Works = std::list<Work>;

  // A single message that a lane has left to the CPU.
  struct Fallback {
    Pending message;
    CpuReason reason;
  };

  // A call of ParallelFor that is under way.
  struct Loop {
    void RunParts() {
      for (size_t i = next++; i < count; i = next++) part(i);
    }

    const size_t count;
    const std::function<void(size_t)>& part;
    std::atomic<size_t> next = 0;
    size_t helpers = 0;
  };

  enum class End : uint8_t { kFront, kBack };

  // These need the mutex.
  void ChooseDevices(Work& work);
  void Withhold(Work& work, const LaneGroup& group, CpuReason reason);
  [[nodiscard]] Works::iterator FindWork(const LaneGroup& group);
  [[nodiscard]] Slice Cut(Works::iterator work, uint64_t weight, End end);
  void AwaitAllAsleep(std::unique_lock<std::mutex>& lock);

  void ServeCpu(size_t thread);
  // These three unlock the mutex for a while, and return false if there was nothing to do.
  bool HelpWithLoop(std::unique_lock<std::mutex>& lock);
  bool FinishFallback(std::unique_lock<std::mutex>& lock);
  bool FinishSlice(size_t thread, std::unique_lock<std::mutex>& lock);

  Counters& counters_;
  std::atomic<bool> is_halting_ = false;
  std::atomic<Time> ending_since_ = Time::max();

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable all_asleep_;
  std::condition_variable helpers_left_;
  Works works_;
  std::array<uint64_t, kFamilies> waiting_ = {};  // The weight that is left of them.
  std::deque<Fallback> fallbacks_;
  std::vector<Loop*> loops_;
  std::optional<std::thread::id> exiting_thread_;
  std::list<LaneGroup> groups_;
  ThreadPool cpu_;
};

}  // namespace gpussl::payloads
