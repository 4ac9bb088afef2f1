// The packets on the daemon's socket.
#pragma once

#include <cstdint>

#include "batching/calls/channel/advice.h"
#include "batching/common/system/cpu_quota.h"

namespace gpussl {

inline constexpr const char* kDefaultSocket = "/run/gpussl/gpussl.sock";

// The first three words of both greetings are the same in every version.
inline constexpr uint32_t kMagic = 0x4c535047;  // "GPSL"
inline constexpr size_t kShortestGreeting = 3 * sizeof(uint32_t);

// A connection starts with a Hello. Any version may ask for the status.
struct Hello {
  enum class Purpose : uint32_t {
    kSession,
    kStatusTable,
    kStatusJson,
    kStatusPrometheus,
    kStatusOfLastSecond,  // A table.
    kKeyUses = 6,         // Keyring::UsesInText.
    kFleetFindings,
    // Only these two are for the gateway's socket, and for no other.
    kGatewaySession,  // Each key that it loads or lists is for the remote user whom it names.
    kGatewayReport,   // The answer is kStatus, with the descriptor of a GatewayReport to fill.
  };

  uint32_t magic = kMagic;
  uint32_t version = kChannelVersion;
  Purpose purpose = Purpose::kSession;

  uint32_t advice_version = kAdviceVersion;
  // What the daemon cannot find out about a process in other namespaces.
  pid_t pid = 0;
  char name[16] = {};
  cpu_set_t cores = {};
  CpuQuota quota;
};

struct Welcome {
  enum class Answer : uint32_t {
    // With the descriptor of a Channel and, if it has a device, those of a Board, a doorbell and a
    // socket for alarms, in that order. A relay adds its socket for RelayMessages.
    kSession,
    kStatus,  // With the descriptor of a file of text.
    kOtherVersion,
    kFull,
    kNotAdmitted,  // By its abstract name, to a user whom the socket's file would not admit.
  };
  // Why a session has no device.
  enum class Lack : uint32_t { kNothing, kStarting, kNoDevice, kNoRoom, kOtherAdvice };

  uint32_t magic = kMagic;
  uint32_t version = kChannelVersion;
  Answer answer = Answer::kSession;
  Lack lack = Lack::kNothing;
  uint32_t is_relay = 0;
};

// Where a held key is. Only a gateway's host knows whether it really has a remote one.
enum class Whereabouts : uint8_t { kHere, kRemote, kBoth };

struct LoadedKey {
  static constexpr uint8_t kSuitsDevices = UINT8_MAX;

  uint8_t why_cpu_only = kSuitsDevices;  // Or a CpuReason.
  Whereabouts where = Whereabouts::kHere;
  uint8_t scheme = 0;  // Its index, unless the key is kRemote.
};

// From then on the daemon sends nothing, and a client sends only these.
struct SessionMessage {
  enum class Kind : uint32_t {
    // The index is a CpuThread that has its first request. A spare is one that would only save
    // another thread a move between cores.
    kStartThread,
    kStartSpareThread,
    // The index is a slot with a key's tag and a handle, for the user whom the kernel names as the
    // sender. It comes back with an outcome, and an output that depends on that:
    //   kDone         a LoadedKey
    //   kKeyInvalid   the cause, as text
    //   kProofWanted  the paths where the key's file may be, each ended by a zero byte
    kLoadHeldKey,
    kProveHeldKey,  // The same, with descriptors of whichever of those files the sender can read.
    // The index is a slot whose tag has only a name, which is empty at first. With kDone, its
    // output is a KeyPage of the next keys that the sender may use, and may lie in the large
    // buffer.
    kListHeldKeys,
    // The same for the key of that very name, from root with descriptors as for kProveHeldKey.
    // After kNotHeld it may open the files again.
    kListProvedKey,
    // As kListHeldKeys, but a relay asks a gateway. The slot's variant is RelayMessage's `wait_ms`.
    kListRemoteKeys,
  };

  Kind kind = Kind::kLoadHeldKey;
  uint32_t index = 0;
};

// These go on the socket for alarms, each with the descriptor of an Alarm, before the client puts
// that slot in the ring. The scheduler closes its copy when it answers.
struct AlarmMessage {
  uint32_t slot = 0;
};

}  // namespace gpussl
