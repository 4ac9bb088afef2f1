// What a relay or a gateway adds to the status.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpussl {

// How a remote call ended. The numbers are those of fleet.proto.
enum class RemoteResult : uint8_t {
  kFailed,
  kDone,
  kRefused,
  kBadInput,
  kSignOnly,
  kBusy,
  kUnavailable,
  kLate,
};
inline constexpr auto kRemoteResults = std::to_array<std::string_view>(
    {"failed", "done", "refused", "bad_input", "sign_only", "busy", "unavailable", "late"});
using RemoteResults = std::array<uint64_t, kRemoteResults.size()>;

// These two structs may lie in shared memory. Times are in seconds since 1970.

// One of a relay's gateways, or one of a gateway's hosts.
struct FleetPeer {
  char name[272] = {};
  char address[64] = {};   // A host's.
  char problem[320] = {};  // Why a gateway is not being used.
  char last_failure[320] = {};
  int64_t expires = 0;  // Its identity, or 0 if that is unknown.
  uint32_t connections = 0, round_trip_us = 0, in_flight = 0;
  RemoteResults results = {};
};

// A relay or a gateway itself.
struct FleetEnd {
  char name[272] = {};
  char address[272] = {};       // A gateway's.
  char problem[320] = {};       // Of its identity.
  char last_failure[512] = {};  // Of a relay's call, or of a connection to a gateway.
  int64_t expires = 0;
  uint64_t turned_away = 0;
  RemoteResults results = {};  // As a relay's clients saw them.
};

template <size_t kSize>
void SetText(char (&field)[kSize], std::string_view text) {
  field[text.copy(field, kSize - 1)] = '\0';
}

struct FleetSide {
  FleetEnd end;
  std::vector<FleetPeer> peers;
};

struct FleetStatus {
  std::optional<FleetSide> relay;
  bool expects_gateway = false;
  std::vector<FleetSide> gateways;  // On this host.
};

inline constexpr size_t kMostReportedHosts = 4096;

// A gateway writes its GatewayReport, and the daemon only displays it. Zeros are its initial state.
class GatewayReport {
 public:
  void Write(const FleetSide& side);
  // Read returns nothing for a report that has not been written, or is of another layout.
  [[nodiscard]] std::optional<FleetSide> Read() const;

 private:
  std::atomic<uint32_t> layout_;
  std::atomic<uint32_t> edition_;  // Odd during a write.
  std::atomic<uint32_t> count_;
  FleetEnd end_;
  FleetPeer hosts_[kMostReportedHosts];
};

class JsonWriter;

// Each is empty, or adds nothing, for a daemon that is in no fleet.
[[nodiscard]] std::string FleetTable(const FleetStatus& status);
void WriteFleet(const FleetStatus& status, JsonWriter& json);
// FleetFindings has the lines of `gpussl check`. Each begins with ok, note or FAIL, and a space.
[[nodiscard]] std::string FleetFindings(const FleetStatus& status);

[[nodiscard]] std::string DateInWords(int64_t seconds);

}  // namespace gpussl
