#include <sstream>
#include <string_view>
#include <utility>

#include "batching/calls/daemon/status.h"

namespace gpussl {
namespace {

// Names in a Status are printable ASCII, so only these two need an escape.
std::string Label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : value) {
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
  void Sample(const std::string& labels, auto value) {
    text_ << name_ << (labels.empty() ? "" : "{" + labels + "}") << ' ' << value << '\n';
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
  out.Family("latency_seconds", "gauge", "Percentiles of device latency since the daemon started.");
  EachAlgorithm(status.totals, [&](const std::string& labels, const AlgorithmCounters& counters) {
    for (const int percentile : {50, 90, 99}) {
      out.Sample(labels + "," + Label("percentile", std::to_string(percentile)),
                 static_cast<double>(counters.latencies.Percentile(percentile / 100.0)) / 1e6);
    }
  });

  out.Family("client_operations_total", "counter", "Operations of each connected client.");
  pid_t last_pid = -1;
  int connection = 0;
  for (const ClientStatus& client : status.clients) {
    connection = std::exchange(last_pid, client.pid) == client.pid ? connection + 1 : 0;
    const std::string who = Label("pid", std::to_string(client.pid)) + "," +
                            Label("connection", std::to_string(connection)) + "," +
                            Label("name", client.name) + ",";
    EachAlgorithm(client.counters, [&](const std::string& labels, const AlgorithmCounters& each) {
      if (each.device() + each.cpu() != 0) by_path(who + labels, each);
    });
  }
}

void WriteDevices(const Status& status, Exposition& out) {
  const auto gauge = [&](std::string_view name, std::string_view help, const auto& value_of) {
    out.Family(name, "gauge", help);
    for (size_t i = 0; i < status.devices.size(); ++i) {
      out.Sample(Label("device", std::to_string(i)) + "," + Label("name", status.devices[i].name),
                 value_of(status.devices[i]));
    }
  };
  gauge("device_up", "Whether the device is ready.",
        [](const DeviceStatus& device) { return device.health == "ready" ? 1 : 0; });
  gauge("device_keys", "Keys on the device.",
        [](const DeviceStatus& device) { return device.keys; });
  gauge("queue_depth", "Requests that wait for a launch.",
        [](const DeviceStatus& device) { return device.queued; });
  gauge("running", "Requests on the device.",
        [](const DeviceStatus& device) { return device.running; });
}

}  // namespace

std::string StatusPrometheus(const Status& status) {
  Exposition out;
  WriteOperations(status, out);
  WriteDevices(status, out);
  out.Family("clients", "gauge", "Connected clients.");
  out.Sample("", status.clients.size());
  out.Family("refused_total", "counter", "Connections that were refused or ended, by reason.");
  out.Sample(Label("reason", "client_limit"), status.refused_at_limit);
  out.Sample(Label("reason", "version"), status.refused_for_version);
  out.Sample(Label("reason", "protocol_error"), status.expelled);
  out.Sample(Label("reason", "not_admitted"), status.not_admitted);
  out.Family("uptime_seconds", "gauge", "Time since the daemon started.");
  out.Sample("", status.uptime_s);
  return out.text();
}

}  // namespace gpussl
