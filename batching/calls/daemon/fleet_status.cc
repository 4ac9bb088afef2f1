#include "batching/calls/daemon/fleet_status.h"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <numeric>
#include <sstream>
#include <thread>

#include "batching/calls/channel/advice.h"
#include "batching/common/stats/json_writer.h"
#include "batching/common/system/say.h"

namespace gpussl {
namespace {

using std::setw;

constexpr uint32_t kLayout = sizeof(FleetEnd) << 16 | sizeof(FleetPeer);
constexpr int64_t kDay = 86400;
constexpr int64_t kWarningDays = 30;
constexpr int kMostReads = 8;

template <size_t kSize>
std::string Shown(const char (&field)[kSize]) {
  return Printable(TextOf(field));
}

uint64_t Done(const RemoteResults& results) {
  return results[static_cast<size_t>(RemoteResult::kDone)];
}

uint64_t NotDone(const RemoteResults& results) {
  return std::reduce(results.begin(), results.end()) - Done(results);
}

bool ExpiresSoon(int64_t expires) { return expires < std::time(nullptr) + kWarningDays * kDay; }

std::string IdentityInWords(const FleetEnd& end) {
  return Shown(end.name) + ", whose identity is valid until " + DateInWords(end.expires);
}

void WritePeers(const FleetSide& side, const char* heading, std::ostream& out) {
  if (side.peers.empty()) return;
  out << '\n'
      << std::left << setw(28) << heading << std::right
      << " STREAMS  ROUND TRIP US  IN FLIGHT          DONE    FAILED  ADDRESS OR PROBLEM\n";
  for (const FleetPeer& peer : side.peers) {
    const std::string remark = Shown(peer.address) + Shown(peer.problem);
    out << std::left << setw(28) << Shown(peer.name) << std::right << setw(8) << peer.connections
        << setw(15) << peer.round_trip_us << setw(11) << peer.in_flight << setw(14)
        << Done(peer.results) << setw(10) << NotDone(peer.results) << (remark.empty() ? "" : "  ")
        << remark << '\n';
    if (peer.last_failure[0] != '\0') {
      out << "        The last failure: " << Shown(peer.last_failure) << '\n';
    }
  }
}

void WriteResults(const RemoteResults& results, JsonWriter& json) {
  json.Object("results", [&] {
    for (size_t i = 0; i < results.size(); ++i) json.Add(kRemoteResults[i], results[i]);
  });
}

void WriteSide(const FleetSide& side, bool is_relay, JsonWriter& json) {
  const FleetEnd& end = side.end;
  json.Add("name", TextOf(end.name));
  json.Add("expires", end.expires);
  json.Add("problem", TextOf(end.problem));
  json.Add("last_failure", TextOf(end.last_failure));
  if (is_relay) {
    WriteResults(end.results, json);
  } else {
    json.Add("address", TextOf(end.address));
    json.Add("turned_away", end.turned_away);
  }
  json.Objects(is_relay ? "gateways" : "hosts", side.peers, [&](const FleetPeer& peer) {
    json.Add(is_relay ? "address" : "name", TextOf(peer.name));
    if (is_relay) {
      json.Add("problem", TextOf(peer.problem));
    } else {
      json.Add("address", TextOf(peer.address));
    }
    json.Add("expires", peer.expires);
    json.Add("streams", peer.connections);
    json.Add("round_trip_us", peer.round_trip_us);
    json.Add("in_flight", peer.in_flight);
    json.Add("last_failure", TextOf(peer.last_failure));
    WriteResults(peer.results, json);
  });
}

void JudgeIdentity(const FleetEnd& end, const std::string& what, const char* remedy,
                   std::ostream& out) {
  if (end.problem[0] != '\0') {
    out << "FAIL " << Shown(end.problem) << '\n';
  } else if (ExpiresSoon(end.expires)) {
    out << "note " << what << IdentityInWords(end) << "; renew it with " << remedy << '\n';
  } else {
    out << "ok " << what << IdentityInWords(end) << '\n';
  }
}

void JudgeRelay(const FleetSide& relay, std::ostream& out) {
  JudgeIdentity(relay.end, "this host is the relay ", "gpussl fleet invite", out);
  for (const FleetPeer& gateway : relay.peers) {
    if (gateway.problem[0] == '\0') {
      out << "ok the gateway at " << Shown(gateway.name) << " answers in " << gateway.round_trip_us
          << " us\n";
      if (gateway.expires != 0 && ExpiresSoon(gateway.expires)) {
        out << "note the identity of the gateway at " << Shown(gateway.name) << " expires on "
            << DateInWords(gateway.expires) << "; renew it with gpussl fleet renew\n";
      }
    } else {
      out << "FAIL cannot use the gateway at " << Shown(gateway.name) << ": "
          << Shown(gateway.problem) << '\n';
    }
  }
  if (relay.end.last_failure[0] != '\0') {
    out << "note the last remote call that failed: " << Shown(relay.end.last_failure) << '\n';
  }
}

void JudgeGateway(const FleetSide& gateway, std::ostream& out) {
  const std::string which = "the gateway on " + Shown(gateway.end.address);
  JudgeIdentity(gateway.end, which + " is ", "gpussl fleet renew", out);
  size_t connected = 0;
  for (const FleetPeer& host : gateway.peers) {
    if (host.connections == 0) continue;
    ++connected;
    if (!ExpiresSoon(host.expires)) continue;
    out << "note the identity of the host " << Shown(host.name) << " expires on "
        << DateInWords(host.expires) << "; renew it with gpussl fleet invite\n";
  }
  out << "ok " << which << " has " << connected << " host(s) connected\n";
  if (gateway.end.last_failure[0] != '\0') {
    out << "note " << which << " last turned away " << Shown(gateway.end.last_failure) << '\n';
  }
}

}  // namespace

void GatewayReport::Write(const FleetSide& side) {
  const size_t count = std::min(side.peers.size(), kMostReportedHosts);
  ++edition_;
  end_ = side.end;
  std::copy_n(side.peers.begin(), count, hosts_);
  count_ = static_cast<uint32_t>(count);
  layout_ = kLayout;
  ++edition_;
}

// A gateway may have stopped in the middle of a write, so the last try stands whatever it has.
std::optional<FleetSide> GatewayReport::Read() const {
  if (layout_ != kLayout) return std::nullopt;
  for (int reads = 1;; ++reads) {
    const uint32_t edition = edition_;
    FleetSide side = {end_, {hosts_, hosts_ + std::min<size_t>(count_, kMostReportedHosts)}};
    std::atomic_signal_fence(std::memory_order_acquire);
    if ((edition % 2 == 0 && edition == edition_) || reads == kMostReads) return side;
    std::this_thread::sleep_for(100us);
  }
}

std::string DateInWords(int64_t seconds) {
  const time_t time = seconds;
  tm parts = {};
  char text[32] = {};
  if (gmtime_r(&time, &parts) != nullptr) std::strftime(text, sizeof(text), "%F %R UTC", &parts);
  return text;
}

std::string FleetTable(const FleetStatus& status) {
  std::ostringstream out;
  const auto warn = [&out](const char* heading, const std::string& text) {
    if (!text.empty()) out << heading << text << '\n';
  };
  if (const std::optional<FleetSide>& relay = status.relay) {
    out << "\nThis is the relay " << IdentityInWords(relay->end) << ". " << Done(relay->end.results)
        << " remote call(s) were done, and " << NotDone(relay->end.results) << " failed.\n";
    warn("", Shown(relay->end.problem));
    warn("The last failure: ", Shown(relay->end.last_failure));
    WritePeers(*relay, "GATEWAY", out);
  }
  if (status.expects_gateway && status.gateways.empty()) out << "\nNo gateway is running here.\n";
  for (const FleetSide& gateway : status.gateways) {
    out << "\nThe gateway on " << Shown(gateway.end.address) << " is "
        << IdentityInWords(gateway.end) << ". It has turned " << gateway.end.turned_away
        << " away.\n";
    warn("", Shown(gateway.end.problem));
    warn("The last was ", Shown(gateway.end.last_failure));
    WritePeers(gateway, "HOST", out);
  }
  return out.str();
}

void WriteFleet(const FleetStatus& status, JsonWriter& json) {
  if (!status.relay && !status.expects_gateway) return;
  json.Object("fleet", [&] {
    if (status.relay) json.Object("relay", [&] { WriteSide(*status.relay, true, json); });
    json.Objects("gateways", status.gateways,
                 [&](const FleetSide& gateway) { WriteSide(gateway, false, json); });
  });
}

std::string FleetFindings(const FleetStatus& status) {
  std::ostringstream out;
  if (status.relay) JudgeRelay(*status.relay, out);
  if (status.expects_gateway && status.gateways.empty()) {
    out << "FAIL no gateway has connected to the daemon's --gateway-socket; start gpussl gateway\n";
  }
  for (const FleetSide& gateway : status.gateways) JudgeGateway(gateway, out);
  return out.str();
}

}  // namespace gpussl
