#include <unistd.h>

#include "batching/calls/channel/format.h"
#include "batching/calls/daemon/status.h"
#include "batching/common/stats/json_writer.h"
#include "cuda/device/device.h"

namespace gpussl {
namespace {

bool HasKernel(size_t algorithm) {
  return std::ranges::any_of(Schemes(), [algorithm](const Scheme& scheme) {
    return scheme.algorithm == algorithm && scheme.has_kernel();
  });
}

}  // namespace

std::string StatusJson(const Status& status) {
  JsonWriter json;
  WriteCounters(status.totals, json);
  json.Add("version", GPUSSL_VERSION);
  json.Add("channel_version", kChannelVersion);
  json.Add("pid", getpid());
  json.Add("uptime_s", status.uptime_s);
  json.Object("host", [&] {
    json.AddBool("load_is_high", status.load_is_high);
    json.AddBool("cores_contended", status.cores_contended);
    json.Add("contended_cores", status.contended_cores);
    json.Add("device_per_s", status.device_per_s);
    json.Add("cpu_per_s", status.cpu_per_s);
  });
  json.Object("limits", [&] {
    json.Add("clients", kMostDeviceSessions);
    json.Add("clients_per_user", kDeviceSessionsForOneUser);
    json.Add("sessions", kMostSessions);
    json.Add("sessions_per_user", kSessionsForOneUser);
    json.Add("keys_per_client", kChannelKeys);
    json.Add("keys_per_device", kMaxDeviceKeys);
    json.Add("in_flight_per_client", kChannelSlots);
  });
  json.Object("refused", [&] {
    json.Add("client_limit", status.refused_at_limit);
    json.Add("version", status.refused_for_version);
    json.Add("protocol_error", status.expelled);
    json.Add("not_admitted", status.not_admitted);
  });
  json.Object("held_keys", [&] {
    json.Add("clients", status.held.clients);
    json.Add("device", status.held.on_device);
    json.Add("cpu", status.held.on_cpu);
    json.Add("refused", status.held.refused);
  });
  WriteFleet(status.fleet, json);
  json.Objects("refused_users", status.refused_users, [&](const RefusedUser& user) {
    json.Add("uid", user.uid);
    json.Add("name", user.name);
    json.Add("connections", user.connections);
    json.Add("remedy", user.remedy);
  });
  json.Objects("devices", status.devices, [&](const DeviceStatus& device) {
    json.Add("name", device.name);
    json.Add("state", device.health);
    json.Add("problem", device.problem);
    json.Add("tuning", device.tuning);
    json.Add("clients", device.clients);
    json.Add("keys", device.keys);
    json.Add("queued", device.queued);
    json.Add("running", device.running);
    for (size_t i = 0; i < device.counters.size(); ++i) {
      if (!HasKernel(i)) continue;
      json.Object(kAlgorithmNames[i], [&] { WriteAlgorithm(device.counters[i], json); });
    }
  });
  json.Objects("clients", status.clients, [&](const ClientStatus& client) {
    json.Add("pid", client.peer.pid);
    json.Add("own_pid", client.peer.own_pid);
    json.Add("uid", client.peer.uid);
    json.Add("name", client.peer.name);
    json.Add("quota_millicores", client.peer.quota.millicores);
    json.Add("keys", client.keys);
    WriteCounters(client.counters, json);
  });
  json.Object("last_second", [&] { WriteCounters(status.last_second, json); });
  return json.Finish() + "\n";
}

}  // namespace gpussl
