#include <iomanip>
#include <sstream>

#include "batching/calls/daemon/status.h"

namespace gpussl {
namespace {

using std::setw;

// The counts that a table shows.
struct Span {
  Counters Status::*totals;
  Counters ClientStatus::*each;
  std::string_view heading;
};

// A process that the daemon cannot see is shown by the pid that it has in its own namespace.
std::string PidColumn(const Peer& peer) {
  return peer.pid != 0 ? std::to_string(peer.pid) : '(' + std::to_string(peer.own_pid) + ')';
}

std::string Verdict(const Status& status) {
  if (status.clients.empty()) {
    return "no client is connected. A process connects once its keys take a hundredth of a core;\n"
           "gpussl check --pid N says what one is doing.";
  }
  if (status.device_per_s + status.cpu_per_s == 0) return "no key was used in the last second.";
  return std::to_string(status.device_per_s) + " private operations/s on the device and " +
         std::to_string(status.cpu_per_s) + " on the CPU; load is " +
         (status.load_is_high ? "high" : "low") +
         (status.cores_contended ? ", and the clients' cores are contended." : ".");
}

void WriteDevices(const Status& status, std::ostream& out) {
  if (status.devices.empty()) return;
  out << "\nDEVICE  HEALTH     CLIENTS    KEYS  QUEUED  RUNNING  NAME\n";
  for (size_t i = 0; i < status.devices.size(); ++i) {
    const DeviceStatus& device = status.devices[i];
    out << std::left << setw(8) << i << setw(10) << device.health << std::right << setw(8)
        << device.clients << setw(8) << device.keys << setw(8) << device.queued << setw(9)
        << device.running << "  " << device.name << '\n';
    if (!device.problem.empty()) out << "        " << device.problem << '\n';
  }
}

void WriteAlgorithms(const Counters& totals, std::ostream& out) {
  out << "\nALGORITHM        DEVICE           CPU   P50 US   P90 US   P99 US\n";
  for (size_t i = 0; i < totals.size(); ++i) {
    out << std::left << setw(9) << kAlgorithmNames[i] << std::right << setw(14)
        << totals[i].device() << setw(14) << totals[i].cpu();
    for (const double fraction : {0.5, 0.9, 0.99}) {
      out << setw(9) << totals[i].latencies.Percentile(fraction);
    }
    out << '\n';
  }
  for (size_t i = 0; i < totals.size(); ++i) {
    if (totals[i].device() != 0) out << '\n' << kAlgorithmNames[i] << " by batch size:";
    for (size_t size = 0; size < totals[i].batch_sizes.size(); ++size) {
      const uint64_t count = totals[i].batch_sizes[size].get();
      if (count != 0) out << "  <=" << (1U << size) << ": " << count;
    }
    if (totals[i].device() != 0) out << '\n';

    if (totals[i].cpu() != 0) out << '\n' << kAlgorithmNames[i] << " on the CPU, because\n";
    for (size_t reason = 0; reason < kCpuReasons.size(); ++reason) {
      if (const uint64_t count = totals[i].reasons[reason].get()) {
        out << setw(14) << count << "  " << kCpuReasons[reason].meaning << " ("
            << kCpuReasons[reason].name << ")\n";
      }
    }
  }
}

void WriteClients(const Status& status, const Span& span, std::ostream& out) {
  if (status.clients.empty()) return;
  out << "\n     PID     UID  NAME               KEYS    KEY DEVICE       KEY CPU  AES+HMAC DEVICE"
         "  KEYS ON THE CPU MAINLY FOR\n";
  for (const ClientStatus& client : status.clients) {
    const Counters& counters = client.*span.each;
    const AlgorithmCounters signing = SigningOf(counters);
    const auto* const commonest = std::ranges::max_element(
        signing.reasons.begin(), signing.reasons.begin() + kCpuReasons.size(), {}, &Count::get);
    out << setw(8) << PidColumn(client.peer) << ' ' << setw(7) << client.peer.uid << "  "
        << std::left << setw(16) << client.peer.name << std::right << setw(7) << client.keys
        << setw(14) << signing.device() << setw(14) << signing.cpu() << setw(17)
        << counters[kAes].device() + counters[kHmac].device();
    if (commonest->get() != 0) out << "  " << kCpuReasons[commonest - signing.reasons.begin()].name;
    out << '\n';
  }
}

std::string Table(const Status& status, const Span& span) {
  std::ostringstream out;
  out << "gpussl " GPUSSL_VERSION ", up " << status.uptime_s << " s: " << Verdict(status) << '\n';
  const auto warn = [&](uint64_t count, const std::string& text) {
    if (count != 0) {
      out << count << " connection(s) " << text << "; the CPU serves those clients.\n";
    }
  };
  warn(status.refused_at_limit, "refused a device at a limit on clients");
  warn(status.refused_for_version, "refused for another version of the channel");
  warn(status.expelled, "ended for breaking the protocol");
  for (const RefusedUser& user : status.refused_users) {
    out << "User " << user.name << " is not admitted, and was refused " << user.connections
        << " time(s). To admit them: " << user.remedy << '\n';
  }
  if (const HeldStatus& held = status.held; held.on_device + held.on_cpu + held.refused != 0) {
    out << "Held keys, since the start: " << held.on_device << " operation(s) on the device, "
        << held.on_cpu << " on the daemon's CPU, and " << held.refused << " refused.\n";
  }
  out << FleetTable(status.fleet);
  WriteDevices(status, out);
  out << span.heading;
  WriteAlgorithms(status.*span.totals, out);
  WriteClients(status, span, out);
  return out.str();
}

}  // namespace

AlgorithmCounters SigningOf(const Counters& counters) {
  AlgorithmCounters sum = {};
  for (size_t i = 0; i < counters.size(); ++i) {
    if (i != kAes && i != kHmac) sum.AddAll(counters[i]);
  }
  return sum;
}

std::string StatusTable(const Status& status) {
  return Table(status, {&Status::totals, &ClientStatus::counters, ""});
}

std::string StatusTableOfLastSecond(const Status& status) {
  return Table(status,
               {&Status::last_second, &ClientStatus::last_second, "\nIn the last second:\n"});
}

}  // namespace gpussl
