#include "batching/common/devices/choices.h"

#include <stdexcept>

#include "batching/common/system/cores.h"
#include "batching/common/system/text.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {

Offload ParseOffload(std::string_view text) {
  const std::string word = Fold(text);
  if (word == "auto") return Offload::kAuto;
  if (word == "always") return Offload::kAlways;
  if (word == "never") return Offload::kNever;
  throw std::invalid_argument("use auto, always or never");
}

uint32_t ParseInRange(std::string_view text, uint32_t least, uint32_t most,
                      const std::string& unit) {
  const std::optional<uint32_t> number = ParseNumber(text);
  if (number && *number >= least && *number <= most) return *number;
  throw std::invalid_argument("use a whole number of " + unit + " from " + std::to_string(least) +
                              " to " + std::to_string(most));
}

Duration ParseMilliseconds(std::string_view text) {
  return std::chrono::milliseconds(ParseInRange(text, 1, 60'000, "milliseconds"));
}

std::vector<int> ParseDevices(std::string_view text) {
  constexpr uint32_t kLargestIndex = 1023;
  const std::string folded = Fold(text);
  if (folded == "auto") return {kFirstUsableGpu};

  std::vector<int> devices;
  ForEachPart(folded, ',', [&](std::string_view part) {
    const std::optional<uint32_t> index = ParseNumber(part);
    if (Trim(part) == "emulator") {
      devices.push_back(kEmulator);
    } else if (index && *index <= kLargestIndex) {
      devices.push_back(static_cast<int>(*index));
    } else {
      throw std::invalid_argument("use auto, GPU indices such as 0,1, or emulator");
    }
  });
  if (devices.size() > kMaxDevices) {
    throw std::invalid_argument("list at most " + std::to_string(kMaxDevices) + " devices");
  }
  return devices;
}

std::vector<std::string> ParseCoreLists(std::string_view text) {
  std::vector<std::string> lists;
  if (Fold(text) == "auto") return lists;
  ForEachPart(text, '/', [&](std::string_view list) {
    ParseCores(list);
    lists.emplace_back(Trim(list));
  });
  return lists;
}

std::string ParsePathOrNone(std::string_view text) {
  return std::string(Fold(text) == "none" ? "" : text);
}

std::string ParseSocketOrNone(std::string_view text) {
  if (text.size() <= kMaxSocketPath) return ParsePathOrNone(text);
  throw std::invalid_argument("a socket's path has at most " + std::to_string(kMaxSocketPath) +
                              " bytes");
}

std::string FormatDevices(const std::vector<int>& devices) {
  std::string text;
  for (const int device : devices) {
    if (device == kFirstUsableGpu) return "auto";
    if (!text.empty()) text += ',';
    text += (device == kEmulator ? "emulator" : std::to_string(device));
  }
  return text;
}

}  // namespace gpussl
