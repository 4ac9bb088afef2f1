// The memory through which a client has the daemon's own threads use a held key. Zeros are its
// initial state.
//
// It has a connection and a version of its own. A caller with a held key has no CPU to fall back
// on, so this must outlast a failed device and a daemon of another release: a daemon that adds a
// version goes on serving the earlier ones.
#pragma once

#include <atomic>
#include <cstdint>

#include "batching/keys/key_tag.h"
#include "batching/schemes/rsa/implicit_rejection.h"

namespace gpussl {

inline constexpr uint32_t kDeskVersion = 1;
inline constexpr uint32_t kDesks = 64;

// What a caller asks of a held key, at a desk or of a device.
struct HeldRequest {
  const KeyTag& key;
  RejectionSeed* seed;  // Unless it is null, it gets the input's along with the result.
};

// A desk takes one request at a time, and has a thread of the daemon's to itself. That thread
// sleeps on the client's own memory, so no other client can delay or steal its wake-up.
struct alignas(64) Desk {
  enum State : uint32_t {
    kAnswered,  // Set by the daemon. The desk is the client's.
    kAsked,
    kAskedByASleeper,
  };
  enum class Answer : uint32_t {
    kDone,
    kRefused,    // There is no such key, or this user may not use it. The two look alike.
    kFailed,     // The input was not for that key, or the daemon is short of memory.
    kUnstaffed,  // This desk has no thread, and never will.
  };

  std::atomic<uint32_t> state;  // A State, and the futex of both sides.

  // The request. The daemon reads each field once, since the client may be changing it.
  KeyTag key;
  std::atomic<uint32_t> length;  // The modulus'.
  std::atomic<uint32_t> wants_seed;
  std::atomic<int32_t> core;  // The caller's.

  // One more than the core to which the thread keeps, or 0.
  std::atomic<int32_t> home;

  // The answer.
  Answer answer;
  int64_t work_ns;  // The CPU time that it took.
  RejectionSeed seed;

  uint8_t bytes[kMostHeldBits / 8];  // The input, and the output that replaces it.
};

struct Desks {
  Desk desks[kDesks];
};

// The first desk has a thread from the start. For any other, a client sends this once, after it has
// put its first request there.
struct DeskMessage {
  uint32_t desk = 0;
  uint32_t is_spare = 0;  // Another desk was free, but its thread is on another core.
};

}  // namespace gpussl
