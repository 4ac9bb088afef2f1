#include <functional>
#include <sstream>
#include <string_view>

#include "batching/calls/daemon/status.h"
#include "batching/common/system/say.h"

namespace gpussl {
namespace {

// Printable ASCII is valid UTF-8, and only these two characters of it need an escape.
std::string Label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : Printable(value)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

class Exposition {
 public:
  void Family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = "gpussl_" + std::string(name);
    text_ << "# HELP " << name_ << ' ' << help << "\n# TYPE " << name_ << ' ' << type << '\n';
  }
  void Sample(const std::string& labels, const auto& value, std::string_view suffix = "") {
    text_ << name_ << suffix << (labels.empty() ? "" : "{" + labels + "}") << ' ' << value << '\n';
  }
  [[nodiscard]] std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
  std::string name_;
};

void EachAlgorithm(const Counters& counters, const auto& visit) {
  for (size_t i = 0; i < counters.size(); ++i) {
    visit(Label("algorithm", kAlgorithmNames[i]), counters[i]);
  }
}

void WriteOperations(const Status& status, Exposition& out) {
  const auto by_path = [&](const std::string& labels, const AlgorithmCounters& counters) {
    out.Sample(labels + "," + Label("path", "device"), counters.device());
    out.Sample(labels + "," + Label("path", "cpu"), counters.cpu());
  };
  out.Family("operations_total", "counter", "Operations, by where they ran.");
  EachAlgorithm(status.totals, by_path);
  out.Family("cpu_operations_total", "counter", "Operations on the CPU, by reason.");
  EachAlgorithm(status.totals, [&](const std::string& labels, const AlgorithmCounters& counters) {
    for (size_t i = 0; i < kCpuReasons.size(); ++i) {
      out.Sample(labels + "," + Label("reason", kCpuReasons[i].name), counters.reasons[i].get());
    }
  });
  out.Family("batched_operations_total", "counter", "Operations, by the size of their launch.");
  EachAlgorithm(status.totals, [&](const std::string& labels, const AlgorithmCounters& counters) {
    for (size_t i = 0; i < counters.batch_sizes.size(); ++i) {
      out.Sample(labels + "," + Label("up_to", std::to_string(1U << i)),
                 counters.batch_sizes[i].get());
    }
  });
  out.Family("client_operations_total", "counter", "Operations of each connected client.");
  for (const ClientStatus& client : status.clients) {
    const std::string who = Label("pid", std::to_string(client.peer.pid)) + "," +
                            Label("connection", std::to_string(client.connection)) + "," +
                            Label("name", client.peer.name) + ",";
    EachAlgorithm(client.counters, [&](const std::string& labels, const AlgorithmCounters& each) {
      if (each.device() + each.cpu() != 0) by_path(who + labels, each);
    });
  }
}

// Seconds is exact, where a stream would keep six digits of a sum that grows for months.
std::string Seconds(uint64_t micros) {
  std::string text = std::to_string(micros / 1'000'000) + '.' +
                     std::to_string(1'000'000 + micros % 1'000'000).substr(1);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

void WriteLatencies(const Status& status, Exposition& out) {
  out.Family("latency_seconds", "gauge", "Percentiles of device latency since the daemon started.");
  EachAlgorithm(status.totals, [&](const std::string& labels, const AlgorithmCounters& counters) {
    for (const int percentile : {50, 90, 99}) {
      out.Sample(labels + "," + Label("percentile", std::to_string(percentile)),
                 Seconds(counters.latencies.Percentile(percentile / 100.0)));
    }
  });

  // Each is the top of one of the counters' buckets. They are closest where a GPU answers.
  constexpr uint64_t kBoundsInMicros[] = {64,    128,   192,   256,    320,     384,    448,  512,
                                          640,   768,   1024,  1536,   2048,    3072,   4096, 8192,
                                          16384, 32768, 65536, 262144, 1048576, 4194304};
  out.Family("device_operation_duration_seconds", "histogram",
             "Time that callers waited for operations that the device did.");
  EachAlgorithm(status.totals, [&](const std::string& labels, const AlgorithmCounters& counters) {
    const Latencies& latencies = counters.latencies;
    for (const uint64_t bound : kBoundsInMicros) {
      out.Sample(labels + "," + Label("le", Seconds(bound)), latencies.CountBelow(bound),
                 "_bucket");
    }
    out.Sample(labels + "," + Label("le", "+Inf"), latencies.Total(), "_bucket");
    out.Sample(labels, Seconds(latencies.SumOfMicros()), "_sum");
    out.Sample(labels, latencies.Total(), "_count");
  });
}

void WriteDevices(const Status& status, Exposition& out) {
  const auto family = [&](std::string_view name, std::string_view type, std::string_view help,
                          const auto& value_of) {
    out.Family(name, type, help);
    for (size_t i = 0; i < status.devices.size(); ++i) {
      out.Sample(Label("device", std::to_string(i)) + "," + Label("name", status.devices[i].name),
                 value_of(status.devices[i]));
    }
  };
  family("device_up", "gauge", "Whether the device is ready.",
         [](const DeviceStatus& device) { return device.health == "ready" ? 1 : 0; });
  family("device_keys", "gauge", "Keys on the device.", std::mem_fn(&DeviceStatus::keys));
  family("queue_depth", "gauge", "Requests that wait for a launch.",
         std::mem_fn(&DeviceStatus::queued));
  family("running", "gauge", "Requests on the device.", std::mem_fn(&DeviceStatus::running));
  family("device_failed_checks_total", "counter", "Results that were wrong, and were withheld.",
         [](const DeviceStatus& device) {
           return SigningOf(device.counters).cpu(CpuReason::kFailedCheck);
         });
}

void WriteResults(const std::string& labels, const RemoteResults& results, Exposition& out) {
  for (size_t i = 0; i < results.size(); ++i) {
    out.Sample(labels + (labels.empty() ? "" : ",") + Label("result", kRemoteResults[i]),
               results[i]);
  }
}

// A relay's gateways and a gateway's hosts have the same families, under two prefixes.
using LabelledPeers = std::vector<std::pair<std::string, const FleetPeer*>>;

void WritePeers(const std::string& prefix, const LabelledPeers& peers, Exposition& out) {
  const auto family = [&](const char* name, std::string_view help, const auto& value_of) {
    out.Family(prefix + name, "gauge", help);
    for (const auto& [labels, peer] : peers) out.Sample(labels, value_of(*peer));
  };
  family("up", "Whether it is connected, and in use.", [](const FleetPeer& peer) {
    return peer.connections != 0 && peer.problem[0] == '\0' ? 1 : 0;
  });
  family("round_trip_seconds", "Time that the relay measures for a ping.",
         [](const FleetPeer& peer) { return Seconds(peer.round_trip_us); });
  family("in_flight", "Requests that have no answer yet.", std::mem_fn(&FleetPeer::in_flight));
  out.Family(prefix + "answers_total", "counter", "Answers, by result.");
  for (const auto& [labels, peer] : peers) WriteResults(labels, peer->results, out);
}

void WriteFleet(const FleetStatus& fleet, Exposition& out) {
  if (!fleet.relay && !fleet.expects_gateway) return;
  const auto listen = [](const FleetSide& side) {
    return Label("listen", TextOf(side.end.address));
  };
  out.Family("identity_expiry_timestamp_seconds", "gauge",
             "When a certificate of the fleet expires.");
  if (fleet.relay) {
    out.Sample(Label("role", "relay") + "," + Label("name", TextOf(fleet.relay->end.name)),
               fleet.relay->end.expires);
    for (const FleetPeer& peer : fleet.relay->peers) {
      if (peer.connections == 0 || peer.expires == 0) continue;
      out.Sample(Label("role", "gateway") + "," + Label("name", TextOf(peer.name)), peer.expires);
    }
  }
  LabelledPeers hosts, gateways;
  for (const FleetSide& side : fleet.gateways) {
    const auto expiry = [&](const char* role, const std::string& name, int64_t expires) {
      out.Sample(Label("role", role) + "," + Label("name", name) + "," + listen(side), expires);
    };
    expiry("gateway", TextOf(side.end.name), side.end.expires);
    for (const FleetPeer& host : side.peers) {
      if (host.connections != 0) expiry("host", TextOf(host.name), host.expires);
      hosts.emplace_back(listen(side) + "," + Label("host", TextOf(host.name)), &host);
    }
  }
  if (fleet.relay) {
    out.Family("remote_calls_total", "counter", "Calls that were for a gateway, by result.");
    WriteResults("", fleet.relay->end.results, out);
    for (const FleetPeer& peer : fleet.relay->peers) {
      gateways.emplace_back(Label("gateway", TextOf(peer.name)), &peer);
    }
    WritePeers("remote_gateway_", gateways, out);
  }
  if (!fleet.expects_gateway) return;
  out.Family("gateways", "gauge", "Gateways that serve this daemon's keys.");
  out.Sample("", fleet.gateways.size());
  out.Family("gateway_turned_away_total", "counter", "Connections and streams that were refused.");
  for (const FleetSide& side : fleet.gateways) out.Sample(listen(side), side.end.turned_away);
  WritePeers("gateway_host_", hosts, out);
}

}  // namespace

std::string StatusPrometheus(const Status& status) {
  Exposition out;
  WriteOperations(status, out);
  WriteLatencies(status, out);
  WriteDevices(status, out);
  WriteFleet(status.fleet, out);
  out.Family("clients", "gauge", "Connected clients.");
  out.Sample("", status.clients.size());
  out.Family("refused_total", "counter", "Connections that were refused or ended, by reason.");
  out.Sample(Label("reason", "client_limit"), status.refused_at_limit);
  out.Sample(Label("reason", "version"), status.refused_for_version);
  out.Sample(Label("reason", "protocol_error"), status.expelled);
  out.Sample(Label("reason", "not_admitted"), status.not_admitted);
  out.Family("held_key_operations_total", "counter",
             "Operations with held keys, by where they ran.");
  out.Sample(Label("path", "device"), status.held.on_device);
  out.Sample(Label("path", "cpu"), status.held.on_cpu);
  out.Family("held_key_refusals_total", "counter",
             "Requests for a held key that was absent or not allowed.");
  out.Sample("", status.held.refused);
  out.Family("load_high", "gauge",
             "Whether the clients' work with keys would take over a tenth of a core.");
  out.Sample("", status.load_is_high ? 1 : 0);
  out.Family("cores_contended", "gauge",
             "Whether the clients would queue for cores without the device.");
  out.Sample("", status.cores_contended ? 1 : 0);
  out.Family("uptime_seconds", "gauge", "Time since the daemon started.");
  out.Sample("", status.uptime_s);
  return out.text();
}

}  // namespace gpussl
