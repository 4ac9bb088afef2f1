// Where a client may send its work.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batching/calls/channel/messages.h"
#include "batching/common/devices/placement.h"
#include "batching/common/system/clock.h"

namespace gpussl {

inline constexpr int kMaxDevices = 16;

enum class Offload : uint8_t { kAuto, kAlways, kNever };

struct Target {
  Hardware hardware;                    // For embedded schedulers.
  std::string socket = kDefaultSocket;  // Empty for no daemon.
  std::string daemon_user = "gpussl";
  std::optional<uid_t> daemon_uid;  // If it was known before the process entered a chroot.
  Duration deadline = 100ms;        // Added to the time that a request should take.

  bool operator==(const Target&) const = default;
};

// These throw std::invalid_argument, which says what to use instead.
Offload ParseOffload(std::string_view text);
uint32_t ParseInRange(std::string_view text, uint32_t least, uint32_t most,
                      const std::string& unit);
Duration ParseMilliseconds(std::string_view text);
// ParseDevices reads "auto", or a list of CUDA indices or "emulator".
std::vector<int> ParseDevices(std::string_view text);
// ParseCoreLists reads a list of cores for each device, with slashes between them.
std::vector<std::string> ParseCoreLists(std::string_view text);
// ParsePathOrNone returns an empty path for "none".
std::string ParsePathOrNone(std::string_view text);
std::string FormatDevices(const std::vector<int>& devices);

}  // namespace gpussl
