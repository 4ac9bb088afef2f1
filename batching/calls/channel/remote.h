// What a session has beyond the usual if its daemon is a relay, or if its client is a gateway. It
// is part of the channel's format.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "batching/calls/channel/format.h"

namespace gpussl {

// These go on a relay's socket for remote keys. Each slot holds a Request, for a held key that has
// been loaded. A message with one slot may have the descriptor of an Alarm. An answer that is not
// kDone may have its cause as its output, and one that is has a `batch` of zero if a CPU did it.
struct RelayMessage {
  uint32_t wait_ms = 0;  // For a gateway.
  uint32_t count = 0;
  uint16_t slots[124] = {};
};

// RemotePatience is how long the relay tries. It then answers by itself.
constexpr Duration RemotePatience(Duration wait) { return std::clamp<Duration>(wait, 500ms, 60s); }
// A relay that is this much later is hung.
inline constexpr Duration kGraceOfARelay = 1s;

// A gateway loads and lists keys for a USER@HOST, which follows the tag in the slot.
inline constexpr size_t kRemoteUserBytes = 512;
static_assert(sizeof(KeyTag) + kRemoteUserBytes <= kSlotBytes);

inline void PutRemoteUser(Slot& slot, std::string_view who) {
  char* const field = reinterpret_cast<char*>(slot.bytes + sizeof(KeyTag));
  field[who.copy(field, kRemoteUserBytes - 1)] = '\0';
}

inline std::string RemoteUserIn(const Slot& slot) {
  const std::string field(reinterpret_cast<const char*>(slot.bytes + sizeof(KeyTag)),
                          kRemoteUserBytes);
  return field.substr(0, field.find('\0'));
}

}  // namespace gpussl
