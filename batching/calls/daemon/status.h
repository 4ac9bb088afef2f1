// What `gpussl status` shows, and its forms.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "batching/calls/daemon/fleet_status.h"
#include "batching/calls/daemon/peer.h"
#include "batching/common/stats/counters.h"

namespace gpussl {

// One user may have half of each. A scheduler looks at each of its sessions in every turn.
inline constexpr size_t kMostSessions = 4096;
inline constexpr size_t kMostDeviceSessions = 2048;
inline constexpr int kSessionsForOneUser = kMostSessions / 2;
inline constexpr int kDeviceSessionsForOneUser = kMostDeviceSessions / 2;

struct DeviceStatus {
  std::string name, health, problem, tuning;
  uint64_t clients = 0, keys = 0, queued = 0, running = 0;
  Counters counters;  // Of its signing kernels, as the scheduler saw them.
};

struct ClientStatus {
  Peer peer;
  uint64_t connection = 0;  // Tells apart the clients of one pid. It stays while the client does.
  uint64_t keys = 0;
  Counters counters, last_second;  // As the client reports them.
};

// A user whom the daemon has lately refused.
struct RefusedUser {
  uid_t uid = 0;
  std::string name, remedy;
  uint64_t connections = 0;
};

// For all held keys together. Any client may ask for the status, so it names none.
struct HeldStatus {
  uint64_t clients = 0, on_device = 0, on_cpu = 0, refused = 0;
};

struct Status {
  uint64_t uptime_s = 0;
  bool load_is_high = false, cores_contended = false;
  uint32_t contended_cores = 0;  // How many the active clients have, while those are contended.
  uint64_t device_per_s = 0, cpu_per_s = 0;  // Of private keys, over about the last second.
  uint64_t refused_at_limit = 0, refused_for_version = 0, expelled = 0, not_admitted = 0;
  std::vector<RefusedUser> refused_users;
  HeldStatus held;
  FleetStatus fleet;
  Counters totals;       // Of all clients since the daemon started.
  Counters last_second;  // Of all clients, over about the last second.
  std::vector<DeviceStatus> devices;
  std::vector<ClientStatus> clients;
};

// SigningOf sums the algorithms that have private keys.
[[nodiscard]] AlgorithmCounters SigningOf(const Counters& counters);

std::string StatusTable(const Status& status);
std::string StatusTableOfLastSecond(const Status& status);
std::string StatusJson(const Status& status);
std::string StatusPrometheus(const Status& status);

}  // namespace gpussl
