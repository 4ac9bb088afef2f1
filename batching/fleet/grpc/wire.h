// The bytes of fleet.proto's messages. Transport says what these functions do.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "batching/fleet/messages.h"

namespace gpussl::fleet {

[[nodiscard]] std::string FormatRequests(Requests&& requests);
[[nodiscard]] std::string FormatAnswers(Answers&& answers);
[[nodiscard]] std::optional<Requests> ParseRequests(std::string_view bytes);
[[nodiscard]] std::optional<Answers> ParseAnswers(std::string_view bytes);

}  // namespace gpussl::fleet
