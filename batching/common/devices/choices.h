// The values of the settings that the provider, the daemon and the batch API share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "batching/common/devices/placement.h"
#include "batching/common/system/clock.h"

namespace gpussl {

inline constexpr Duration kDefaultDeadline = 100ms;
inline constexpr int kMaxDevices = 16;

enum class Offload : uint8_t { kAuto, kAlways, kNever };

// These throw std::invalid_argument, which says what to use instead.
Offload ParseOffload(std::string_view text);
uint32_t ParseInRange(std::string_view text, uint32_t least, uint32_t most,
                      const std::string& unit);
Duration ParseMilliseconds(std::string_view text);
// ParseDevices reads "auto", or a list of CUDA indices or "emulator".
std::vector<int> ParseDevices(std::string_view text);
// ParseCoreLists reads a list of cores for each device, with slashes between them.
std::vector<std::string> ParseCoreLists(std::string_view text);
// These two return an empty path for "none".
std::string ParsePathOrNone(std::string_view text);
std::string ParseSocketOrNone(std::string_view text);
std::string FormatDevices(const std::vector<int>& devices);

}  // namespace gpussl
