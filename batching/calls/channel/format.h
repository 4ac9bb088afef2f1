// The memory that a scheduler shares with its clients. It holds indices and no pointers, and zeros
// are its initial state. A change to anything here, or to a struct that it embeds, needs a new
// kChannelVersion. Its times are by the scheduler's Clock.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

#include "batching/common/stats/counters.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/tuning/tuning.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/outcome.h"
#include "batching/schemes/rsa/implicit_rejection.h"
#include "cuda/device/bulk_device.h"
#include "cuda/rsa/task.h"

namespace gpussl {

inline constexpr uint32_t kChannelVersion = 4;

inline constexpr uint32_t kChannelSlots = 4096;  // Requests that a client may have in flight.
inline constexpr uint32_t kChannelKeys = 16384;  // Keys that a client may have loaded.

enum class DeviceState : uint32_t { kStarting, kReady, kUnavailable, kFailed, kStopped };

// The scheduler writes its Board and all its clients read it.
struct Board {
  // A futex. The fields down to `problem` are written before it moves on, and then stay.
  std::atomic<DeviceState> state;
  std::atomic<uint32_t>
      retries;             // Schedulers that this device had before. No caller waits for a retry.
  uint32_t width;          // DeviceInfo::width.
  int64_t kib_latency_ns;  // BulkDevice::kib_latency.
  char name[96];
  cpu_set_t near_cores;
  Tuning tuning;
  char tuning_source[384];
  char problem[256];  // Why the state is kUnavailable or kFailed.

  // Of one operation on the idle device. They are set before the state moves on, and then follow
  // real launches.
  alignas(64) std::atomic<int64_t> latency_ns[rsa::kSizes];

  // Only the daemon writes these, several times a second.
  alignas(64) std::atomic<int64_t> heartbeat_ns;
  std::atomic<uint32_t> host_load_is_high;
  // While the clients' cores are short of time, how many threads share how many cores. Else 0.
  std::atomic<uint32_t> contending_callers, contended_cores;
  std::atomic<uint32_t> cores_are_full;  // The scheduler's time is then taken from the callers.

  // While this is set, a client rings its doorbell after adding to its ring. An embedded scheduler
  // has no doorbells, and sleeps on this futex.
  alignas(64) mutable std::atomic<uint32_t> sleeping;
  std::atomic<uint32_t> backlog;  // Requests that the scheduler has taken and not answered.
};

// A slot belongs to the scheduler from when its entry is in the ring until the state is kReturned.
enum SlotState : uint32_t {
  kReturned,
  kWaiting,  // Set by the client: a caller waits for the answer.
  kRinging,  // Set by the scheduler: the answer is there, and the caller's alarm is about to ring.
  kAbandoned,  // Set by the client: nobody waits, and its alarm must be left alone.
};

// A piece of a CBC or HMAC-SHA1 stream, in whole blocks. Its data lies in the slot's buffer.
struct BulkRequest {
  bulk::Op op;  // kCbcEncrypt, kCbcDecrypt or kHmac.
  uint32_t aes_bytes;
  uint32_t aes[8];
  bulk::Chain chain;  // The answer replaces it.
};

struct Slot {
  std::atomic<uint32_t> state;  // A SlotState, and the futex on which a blocking caller sleeps.

  // The request. The scheduler reads each field once, since the client may be changing it.
  std::atomic<uint32_t> key;
  std::atomic<uint32_t> length;      // Of the input, and of the output that replaces it.
  std::atomic<int32_t> alarm;        // The caller's descriptor, or -1 for a blocking caller.
  std::atomic<int32_t> polling_on;   // One more than the core on which the caller polls, or 0.
  std::atomic<uint32_t> wants_seed;  // It counts only for a held key.

  // The answer.
  Outcome outcome;
  uint32_t batch;
  int64_t answered_ns;

  union {
    alignas(64) uint8_t bytes[rsa::kMaxModulusBytes];
    rsa::PrivateKey private_key;
    KeyTag held_key;
    BulkRequest bulk;
  };
  RejectionSeed seed;  // Of the input, if that was wanted.
};

// A ring entry is a Command in the top byte and an index below it. Zero is an empty place.
enum class Command : uint8_t {
  kLoadKey = 1,  // The slot holds a key and an unused handle. It comes back wiped, unannounced.
  kDropKey,      // The index is a handle.
  kRsa,          // The slot holds an input for the private operation.
  kBulk,         // The slot holds a BulkRequest.
  kRetryKey,  // As kLoadKey, for a handle that was refused. It is ignored if that has been mended.
  kLoadHeldKey,  // These two are the same, but the slot has only the tag of a key that the daemon
                 // holds.
  kRetryHeldKey,
};

constexpr uint32_t RingEntry(Command command, uint32_t index) {
  return static_cast<uint32_t>(command) << 24 | index;
}
constexpr Command CommandOf(uint32_t entry) { return static_cast<Command>(entry >> 24); }
constexpr uint32_t IndexOf(uint32_t entry) { return entry & 0xffffff; }

// The ring cannot fill. An unread entry holds a slot or drops a key, and a handle is dropped a
// second time only after a load, which holds a slot.
inline constexpr uint32_t kRingEntries = 32768;
static_assert(kRingEntries >= 2 * kChannelSlots + kChannelKeys);

// What a client tells the daemon about itself. It feeds `gpussl status` and the view of the host.
struct Report {
  Counters counters;
  Count cpu_work_ns;        // CPU time spent on private operations.
  Count offloaded_work_ns;  // CPU time that the device has saved.
  Count process_cpu_ns;     // All its CPU time, as of 0.1 s ago at most. Only under a quota.
  std::atomic<uint64_t> active_threads;  // A bit for each ThreadShard. The daemon clears it.
};

// One client's channel. The client keeps its own place in the ring and its own free lists.
struct Channel {
  Report report;
  ClockReading opened;  // The daemon's, between the Hello and the Welcome.
  alignas(64) std::atomic<uint32_t> ring[kRingEntries];
  Slot slots[kChannelSlots];
  alignas(64) uint8_t buffers[kChannelSlots][bulk::kRequestBytes];
};

}  // namespace gpussl
