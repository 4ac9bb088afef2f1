// The wait of a caller whose held key's daemon is away.
#pragma once

#include "batching/calls/client/process.h"

namespace gpussl {

inline constexpr Duration kBetweenTries = 10ms;

// KeepTrying calls attempt(deadline) until that gives a HeldReply other than kAway, or key_wait is
// over. Between two attempts it calls `rest`, which should take kBetweenTries. The caller may be in
// a forked child after either.
HeldReply KeepTrying(Gateway& gateway, const auto& attempt, const auto& rest) {
  for (const Time deadline = Clock::now() + gateway.target().key_wait;; rest()) {
    HeldReply reply = attempt(deadline);
    if (reply.kind != HeldReply::Kind::kAway) return reply;
    if (!gateway.Get().held().MayWait(deadline, reply)) return reply;
  }
}

}  // namespace gpussl
