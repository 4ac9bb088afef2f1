#include "batching/calls/daemon/daemon.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>

#include <csignal>
#include <filesystem>

#include "batching/calls/daemon/process_setup.h"
#include "batching/calls/daemon/systemd.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

constexpr Duration kTick = 100ms;
constexpr Duration kStartingTick = 10ms;
constexpr Duration kNewLoadTick = 40ms;
constexpr Duration kIdleTick = 500ms;  // While there is no client.
constexpr Duration kLongestStart = 120s;

// The text travels in a file, so that a slow reader cannot hold the daemon up.
void SendText(const Descriptor& socket, const std::string& text) {
  const Descriptor file(memfd_create("gpussl-status", MFD_CLOEXEC), "memfd_create");
  if (pwrite(file.get(), text.data(), text.size(), 0) != std::ssize(text)) ThrowErrno("write");
  const int files[] = {file.get()};
  SendMessage(socket.get(), Welcome{.answer = Welcome::Answer::kStatus}, files);
}

// The names of keys are for the daemon's own user and for root. Root in a container that shares the
// host's network can reach the abstract name.
bool MayLearnNames(const Peer& peer, bool by_file) {
  return peer.uid == 0 ? by_file : peer.uid == geteuid() && !MayBeAnyone(peer.uid);
}

}  // namespace

Daemon::Daemon(const DaemonOptions& options) : signals_(TakeOverProcess()) {
  for (const std::string& path : options.sockets) reception_.Listen(path, options.group);
  if (options.gateway_socket) {
    reception_.Listen(*options.gateway_socket, options.gateway_group, Door::kGateway);
    running_.fleet.expects_gateway = true;
  }
  if (options.audit_file) ledger_->audit.emplace(*options.audit_file);
  keyring_.emplace(
      options.keys, std::filesystem::absolute(options.sockets.at(0)),
      [bell = terms_changed_] { bell.Ring(); }, [ledger = ledger_] { ++ledger->folder_changes; });
  if (options.open_remote) remote_ = options.open_remote(ledger_);
  devices_.emplace(options.open, options.hardware);
  sessions_.emplace(*devices_, *keyring_, ledger_, remote_.get(), disposer_, running_);
  if (!CanDoWithoutDevice()) FinishStart();
  for (const std::string& path : options.sockets) Say("serving " + path);
}

void Daemon::FinishStart() {
  devices_->AwaitStart(started_ + kLongestStart, /*can_do_without=*/CanDoWithoutDevice());
  KeepSecretsIn();
  sessions_->UnlockChannels();
  starting_ = false;
}

void Daemon::Serve() {
  NotifySystemd("READY=1");
  for (Time next_tick;;) {
    const Time now = Clock::now();
    if (now >= next_tick) {
      Tick(now);
      next_tick = now + UntilNextTick();
    }
    next_tick = std::min(next_tick, now + UntilNextTick());  // A client may have come.
    if (!AwaitEvents(next_tick - now)) break;
  }
  NotifySystemd("STOPPING=1");
  FlushEvents(Time::max());
  reception_.Close();
  devices_->Stop();
  ForgetKeys();
}

// The keys go last. A caller must find the daemon gone, and wait, and never find its key gone.
void Daemon::ForgetKeys() {
  sessions_.reset();
  remote_.reset();
  keyring_.reset();
  ledger_->EndSecond();
}

bool Daemon::AwaitEvents(Duration timeout) {
  std::vector<pollfd> watched = {
      {signals_.get(), POLLIN}, {sessions_->fd(), POLLIN}, {terms_changed_.fd(), POLLIN}};
  reception_.Watch(watched);
  const timespec limit = ToTimespec(timeout);
  ppoll(watched.data(), watched.size(), &limit, nullptr);
  if (watched[0].revents != 0 && !ObeySignal()) return false;
  if (watched[1].revents != 0) sessions_->Attend();
  if (watched[2].revents != 0) {
    terms_changed_.Silence();
    devices_->DropStaleGrants();
  }
  reception_.Attend(std::span(watched).subspan(3), std::bind_front(&Daemon::Greet, this));
  return true;
}

bool Daemon::ObeySignal() {
  signalfd_siginfo signal = {};
  if (read(signals_.get(), &signal, sizeof(signal)) < 0 || signal.ssi_signo != SIGHUP) return false;
  if (ledger_->audit) ledger_->audit->Reopen();
  return true;
}

// A gateway at another socket would have its hosts use its own user's keys.
bool Daemon::CheckDoor(const Descriptor& socket, const Hello& hello, const Peer& peer) {
  const bool is_gateways = hello.purpose == Hello::Purpose::kGatewaySession ||
                           hello.purpose == Hello::Purpose::kGatewayReport;
  if (is_gateways == peer.is_gateway) return true;
  LogEvent("gateway",
           peer.InWords() + (is_gateways ? " is a gateway, and must use the --gateway-socket"
                                         : " is no gateway, and may not use the --gateway-socket"));
  SendMessage(socket.get(), Welcome{.answer = Welcome::Answer::kNotAdmitted});
  return false;
}

void Daemon::Greet(Descriptor& socket, const Hello& hello, Door door) {
  Peer peer = Identify(socket, hello);
  peer.is_gateway = door == Door::kGateway;
  if (!CheckDoor(socket, hello, peer)) return;
  switch (hello.purpose) {
    case Hello::Purpose::kStatusTable:
      return SendText(socket, StatusTable(CurrentStatus()));
    case Hello::Purpose::kStatusOfLastSecond:
      return SendText(socket, StatusTableOfLastSecond(CurrentStatus()));
    case Hello::Purpose::kStatusJson:
      return SendText(socket, StatusJson(CurrentStatus()));
    case Hello::Purpose::kStatusPrometheus:
      return SendText(socket, StatusPrometheus(CurrentStatus()));
    case Hello::Purpose::kKeyUses:
      return SendText(socket,
                      MayLearnNames(peer, door == Door::kFile) ? keyring_->UsesInText() : "");
    case Hello::Purpose::kFleetFindings:
      return SendText(socket, FleetFindings(CurrentStatus().fleet));
    case Hello::Purpose::kGatewayReport:
      return reports_.Admit(socket);
    case Hello::Purpose::kGatewaySession:
    case Hello::Purpose::kSession:
      if (hello.version == kChannelVersion) return sessions_->Admit(socket, hello, peer);
  }
  ++running_.refused_for_version;
  LogEvent("version", peer.InWords() + " speaks channel version " + std::to_string(hello.version) +
                          " and this daemon speaks " + std::to_string(kChannelVersion) +
                          "; restart whichever is older");
  SendMessage(socket.get(), Welcome{.answer = Welcome::Answer::kOtherVersion});
}

Duration Daemon::UntilNextTick() {
  if (starting_) return kStartingTick;
  if (view_.load_is_new()) return kNewLoadTick;
  return view_.load_is_high() || !sessions_->roster().empty() ? kTick : kIdleTick;
}

void Daemon::Tick(Time now) {
  reception_.Tick();
  sessions_->Sweep();
  disposer_.Hurry();
  PublishHostView(now);
  if (starting_ && (!devices_->IsAnyStarting() || now - started_ > kLongestStart)) FinishStart();
  if (!starting_) CheckDevices(now);
  if (now - last_second_ >= 1s) EndSecond(now);
}

void Daemon::EndSecond(Time now) {
  const auto millis = static_cast<uint64_t>((now - std::exchange(last_second_, now)) / 1ms);
  const auto per_second = [millis](uint64_t count) { return (count * 1000 + millis - 1) / millis; };
  running_.last_second = sessions_->roster().EndSecond();
  const AlgorithmCounters signing = SigningOf(running_.last_second);
  running_.device_per_s = per_second(signing.device());
  running_.cpu_per_s = per_second(signing.cpu());
  ledger_->EndSecond();
  LogTroubles();
  FlushEvents(now);
  NotifySystemd("WATCHDOG=1");
}

// What goes wrong with a call is counted on its path, and logged from the counts.
void Daemon::LogTroubles() {
  devices_->LogFailedChecks();
  for (const CpuReason reason : {CpuReason::kDeadline, CpuReason::kOverflow, CpuReason::kKeyLimit,
                                 CpuReason::kNoDescriptor}) {
    const auto seen = [reason](const AlgorithmCounters& each) { return each.cpu(reason) != 0; };
    if (std::ranges::none_of(running_.last_second, seen)) continue;
    const auto [name, meaning] = kCpuReasons[static_cast<size_t>(reason)];
    LogEvent(name, "clients used the CPU because " + std::string(meaning) + " (" +
                       std::string(name) + ")");
  }
}

void Daemon::PublishHostView(Time now) {
  const HostSample sample = sessions_->roster().TakeSample(now);
  view_.Update(sample);
  running_.contended_cores = view_.contended() ? sample.cores : 0;
  devices_->Publish(view_, sample, now);
}

void Daemon::CheckDevices(Time now) {
  devices_->FindHung(now);
  const bool any_healthy = devices_->CountHealthy() != 0;
  if (!any_healthy && !CanDoWithoutDevice()) {
    throw std::runtime_error(std::string("the device has ") +
                             (devices_->size() == 1 ? devices_->HealthOf(0) : "failed") +
                             "; clients use the CPU until the daemon is restarted");
  }
  if (devices_->NeedsNewProcess()) fresh_start_.ExpectDevice();
  if (devices_->Retry(now)) sessions_->Rebalance();
  sessions_->OfferDevices();
  if (!fresh_start_.IsDue(now, any_healthy, devices_->IsAnyStarting())) return;
  FlushEvents(Time::max());
  Say("starting again, to regain a device");
  reception_.Close();
  ForgetKeys();
  fresh_start_.Execute();
}

Status Daemon::CurrentStatus() const {
  Status status = running_;
  status.uptime_s = (Clock::now() - started_) / 1s;
  status.load_is_high = view_.load_is_high();
  status.cores_contended = view_.contended();
  status.held = {.on_device = ledger_->uses.on_device.get(),
                 .on_cpu = ledger_->uses.on_cpu.get(),
                 .refused = ledger_->refusals.get()};
  devices_->Describe(status);
  sessions_->Describe(status);
  if (remote_) status.fleet.relay = remote_->Describe();
  reports_.Describe(status.fleet);
  return status;
}

}  // namespace gpussl
