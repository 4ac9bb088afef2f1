// `gpussl serve`: owns the devices and the held keys, and gives each client a session.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "batching/calls/daemon/bell.h"
#include "batching/calls/daemon/devices.h"
#include "batching/calls/daemon/fresh_start.h"
#include "batching/calls/daemon/gateway_reports.h"
#include "batching/calls/daemon/reception.h"
#include "batching/calls/daemon/sessions.h"
#include "batching/common/devices/open.h"

namespace gpussl {

struct DaemonOptions {
  std::vector<std::string> sockets;
  Hardware hardware;
  DeviceOpener open = OpenDevice;
  std::optional<gid_t> group;
  KeySources keys;
  std::optional<std::string> audit_file;
  std::optional<std::string> gateway_socket;
  std::optional<gid_t> gateway_group;
  // This is set for a relay. It is called once the daemon has taken over the process's signals.
  std::function<std::unique_ptr<RemoteExecutor>(std::shared_ptr<Ledger>)> open_remote;
};

// The main thread greets clients, grants keys and keeps the books. Requests never pass through it.
class Daemon {
 public:
  // The constructor returns once the devices are ready, or throws with the reason. A daemon that
  // holds keys, or is in a fleet, needs no device, and waits for none.
  explicit Daemon(const DaemonOptions& options);

  // Serve returns after SIGTERM or SIGINT, with what was in flight answered. Only a new process can
  // start CUDA again, so when no device works any more it throws or, if it holds keys, executes
  // itself.
  void Serve();

 private:
  void FinishStart();
  void ForgetKeys();
  // AwaitEvents returns false on a signal to stop.
  bool AwaitEvents(Duration timeout);
  bool ObeySignal();
  void Greet(Descriptor& socket, const Hello& hello, Door door);
  // CheckDoor refuses a greeting that is for another kind of socket, and returns false.
  [[nodiscard]] static bool CheckDoor(const Descriptor& socket, const Hello& hello,
                                      const Peer& peer);
  [[nodiscard]] bool CanDoWithoutDevice() const {
    return keyring_->is_wanted() || remote_ || running_.fleet.expects_gateway;
  }
  [[nodiscard]] Status CurrentStatus() const;

  [[nodiscard]] Duration UntilNextTick();
  void Tick(Time now);
  void EndSecond(Time now);
  void LogTroubles();
  void PublishHostView(Time now);
  void CheckDevices(Time now);

  const Time started_ = Clock::now();
  Descriptor signals_;
  Status running_;  // The last second, and the counts of refusals.
  Disposer disposer_;
  Reception reception_{disposer_, running_};
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  Bell terms_changed_;
  // These are made once the sockets are this daemon's.
  std::optional<Keyring> keyring_;
  std::optional<Devices> devices_;
  std::unique_ptr<RemoteExecutor> remote_;
  std::optional<Sessions> sessions_;
  GatewayReports reports_{disposer_};
  FreshStart fresh_start_;
  bool starting_ = true;
  HostView view_;
  Time last_second_ = started_;
};

}  // namespace gpussl
