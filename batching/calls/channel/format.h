// The memory that a session shares with its client. It holds indices and no pointers, and zeros are
// its initial state. A change to anything here, or to a struct that it embeds, needs a new
// kChannelVersion, and strands the held keys of every running program. A new scheme changes nothing
// here. Its times are by the executors' Clock.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "batching/common/system/namespaces.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/outcome.h"
#include "batching/schemes/request.h"
#include "cuda/device/bulk_device.h"

namespace gpussl {

inline constexpr uint32_t kChannelVersion = 4;

inline constexpr uint32_t kChannelSlots = 4096;  // Requests that a client may have in flight.
inline constexpr uint32_t kChannelKeys = 16384;  // Keys that a client may have loaded.
inline constexpr uint32_t kCpuThreads = 64;      // The daemon's, that work for one client.

// An input or an output lies in the first of these places that is long enough: the slot itself, the
// slot's buffer, or the channel's one large buffer.
inline constexpr size_t kSlotBytes = 1856;
inline constexpr size_t kBufferBytes = 17 << 10;
inline constexpr size_t kLargeBufferBytes = 16 << 20;
static_assert(bulk::kRequestBytes <= kBufferBytes);

// A slot belongs to the daemon or the scheduler from when that is told of it until the state is
// kReturned.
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
  // As `polling_on`, from a caller who has many requests in flight and does not wait for this one.
  static constexpr int32_t kBusyElsewhere = -1;

  std::atomic<uint32_t> state;  // A SlotState, and the futex on which a blocking caller sleeps.

  // The request. An executor reads each field once, since the client may be changing it.
  std::atomic<uint32_t> key;  // A handle.
  std::atomic<Operation> operation;
  std::atomic<uint32_t> variant;    // Or, with a key to load, its scheme's index.
  std::atomic<uint32_t> length;     // Of the input.
  std::atomic<int32_t> alarm;       // The caller's descriptor, or -1 for a blocking caller.
  std::atomic<int32_t> polling_on;  // One more than the core on which the caller polls, or 0.

  // The answer.
  Outcome outcome;
  uint32_t output_length;
  uint32_t batch;
  int64_t answered_ns;

  union {
    alignas(64) uint8_t bytes[kSlotBytes];
    KeyTag held_key;
    BulkRequest bulk;
  };
};

// The ring leads to a device's scheduler. An entry is a Command in the top byte and an index below
// it. Zero is an empty place.
enum class Command : uint8_t {
  kLoadKey = 1,  // The slot holds a key and an unused handle. It comes back wiped, unannounced.
  kDropKey,      // The index is a handle that the scheduler has seen.
  kRequest,      // The slot holds a Request, for a key that was loaded here or is held and granted.
  kBulk,         // The slot holds a BulkRequest.
  kRetryKey,  // As kLoadKey, for a handle that was refused. It is ignored if that has been mended.
  kStartKernels,  // The index is a scheme's. The board will say when its kernels have started.
};

constexpr uint32_t RingEntry(Command command, uint32_t index) {
  return static_cast<uint32_t>(command) << 24 | index;
}
constexpr Command CommandOf(uint32_t entry) { return static_cast<Command>(entry >> 24); }
constexpr uint32_t IndexOf(uint32_t entry) { return entry & 0xffffff; }

// The ring cannot fill. An unread entry holds a slot or drops a key, and a handle is dropped a
// second time only after an entry that holds a slot. What room is left takes the rare
// kStartKernels.
inline constexpr uint32_t kRingEntries = 32768;
static_assert(kRingEntries >= 2 * kChannelSlots + kChannelKeys);

// The words by which a caller hands a slot to one of the daemon's threads, for a held key. That
// thread sleeps on the client's own memory, so no other client can delay or steal its wake-up.
struct alignas(64) CpuThread {
  enum State : uint32_t {
    kIdle,  // Set by the daemon. The slot has its answer.
    kAsked,
    kAskedByASleeper,
    kAbsent,  // Set by the daemon: there is no such thread, and never will be.
  };

  std::atomic<uint32_t> state;  // A State, and the futex of both sides.
  std::atomic<uint32_t> slot;
  std::atomic<int32_t> core;  // The caller's.
  std::atomic<int32_t> home;  // One more than the core to which the thread keeps, or 0.
  int64_t work_ns;            // The CPU time of the last request.
};

// One client's channel. The client keeps its own place in the ring and its own free lists.
struct Channel {
  // DataOf is where that many bytes of a slot's input or output lie. Both numbers are in range.
  [[nodiscard]] std::span<uint8_t> DataOf(uint32_t slot, size_t bytes) {
    if (bytes <= kSlotBytes) return {slots[slot].bytes, bytes};
    return {bytes <= kBufferBytes ? buffers[slot] : large_buffer, bytes};
  }

  ClockReading opened;  // The daemon's, between the Hello and the Welcome.
  // The daemon sets this when a new session would have a better device. This one still works.
  std::atomic<uint32_t> is_superseded;
  CpuThread threads[kCpuThreads];
  alignas(64) std::byte report[64 << 10];  // A Report, of the version that the client has named.
  alignas(64) std::atomic<uint32_t> ring[kRingEntries];
  Slot slots[kChannelSlots];
  alignas(64) uint8_t buffers[kChannelSlots][kBufferBytes];
  alignas(4096) uint8_t large_buffer[kLargeBufferBytes];
};

}  // namespace gpussl
