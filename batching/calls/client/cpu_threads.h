// A client's end of the daemon's threads, which use held keys on the CPU.
#pragma once

#include <atomic>
#include <optional>

#include "batching/calls/channel/format.h"
#include "batching/calls/client/daemon_line.h"

namespace gpussl {

// A daemon that is killed wakes nobody, so a caller whose answer is late looks at its socket.
inline constexpr Duration kBetweenLooks = 10ms;

// Any thread may use CpuThreads.
class CpuThreads {
 public:
  // A daemon that is working through a queue is not hung, so a caller waits past its deadline while
  // others have had an answer within `patience`.
  CpuThreads(Channel& channel, const DaemonLine* line, Duration patience)
      : channel_(channel), line_(line), patience_(patience) {}

  // Ask blocks while the daemon answers the request in a slot, as the caller would if it had the
  // key, and returns the CPU time that this took. It returns nothing if the daemon has gone or is
  // late, and the session is then of no more use.
  [[nodiscard]] std::optional<Duration> Ask(uint32_t slot, Time deadline);

 private:
  [[nodiscard]] uint32_t Choose(uint64_t free, int core) const;
  [[nodiscard]] std::optional<uint32_t> Claim(Time deadline);
  void Release(uint32_t index);
  [[nodiscard]] bool AskThread(uint32_t index, uint32_t slot, Time deadline);
  [[nodiscard]] bool IsInVain(Time deadline) const;

  Channel& channel_;
  const DaemonLine* const line_;
  const Duration patience_;
  std::atomic<uint64_t> claimed_ = 0, started_ = 0;  // A bit for each thread.
  std::atomic<uint32_t> releases_ = 0, waiters_ = 0;
  std::atomic<Time> last_answer_ = Time();
};

}  // namespace gpussl
