// The daemon's threads that use held keys on the CPU for one session.
#pragma once

#include <bitset>
#include <memory>

#include "batching/calls/executors/session.h"

namespace gpussl {

// A user who has so many threads gets no more spares, and no more but each session's first.
inline constexpr int kThreadsForSpares = 512;
inline constexpr int kThreadsForSpeed = 1024;

// A CpuExecutor needs no device. One thread at a time may use it.
class CpuExecutor {
 public:
  // StartThread starts the thread that a caller has asked for, or tells the caller that there is
  // none. It throws ProtocolError.
  void StartThread(const std::shared_ptr<Session>& session, uint32_t index, bool is_spare);
  // Dismiss is for a session that has ended. Each thread finishes the request that it has begun.
  void Dismiss(Session& session) const;

 private:
  std::bitset<kCpuThreads> asked_for_;
};

}  // namespace gpussl
