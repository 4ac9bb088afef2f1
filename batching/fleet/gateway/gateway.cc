#include "batching/fleet/gateway/gateway.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "batching/calls/daemon/process_setup.h"
#include "batching/calls/daemon/systemd.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/mapping.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"
#include "batching/fleet/gateway/shard.h"

namespace gpussl::fleet {
namespace {

constexpr Duration kTick = 100ms;
constexpr Duration kLongestFarewell = 250ms;
constexpr int kCoresPerShard = 5;
constexpr int kMostUsualShards = 4;
constexpr int kCoresForPolling = 4;

// A Reporter keeps the gateway's status where the daemon reads it, so that one command and one port
// of metrics show the whole host.
class Reporter {
 public:
  explicit Reporter(std::string socket) : path_(std::move(socket)) {}

  // Connect takes one step, and returns whether there is a report to write.
  bool Connect() try {
    if (socket_ && !AwaitReadable(socket_.get(), 0s)) return report_.has_value();
    Welcome welcome = {.magic = 0};
    const Packet packet = socket_ && !report_ ? ReceiveMessage(socket_.get(), welcome) : Packet();
    report_.reset();
    if (packet.files.size() == 1) {
      report_.emplace(packet.files[0], Access::kReadWrite);
      return true;
    }
    socket_ = ConnectTo(path_);
    if (socket_) SendMessage(socket_.get(), Hello{.purpose = Hello::Purpose::kGatewayReport});
    return false;
  } catch (const std::runtime_error& error) {
    LogEvent("resources", std::string("cannot report to the daemon: ") + error.what());
    return false;
  }

  void Write(const FleetSide& side) { (*report_)->Write(side); }

 private:
  const std::string path_;
  Descriptor socket_;
  std::optional<Mapping<GatewayReport>> report_;
};

// The main thread accepts connections, follows the identity and reports. Requests never pass
// through it.
class Gateway {
 public:
  explicit Gateway(const GatewayOptions& options)
      : signals_(TakeOverProcess()),
        file_(options.identity, Role::kGateway),
        roll_(file_.identity()),
        doorway_(options.host, options.port, std::bind_front(&Roll::NoteRefused, &roll_)),
        premises_{LoadTransport(), roll_, doorway_, options.daemon},
        reporter_(options.daemon.socket) {
    if (!file_.problem().empty())
      throw std::runtime_error(options.identity + ": " + file_.problem());
    KeepSecretsIn();
  }

  // Once it has started gRPC's server, this object must outlast the process.
  [[noreturn]] void Serve(std::optional<int> threads) {
    const int cores = CountProcessCores();
    const int shards = threads.value_or(std::clamp(cores / kCoresPerShard, 1, kMostUsualShards));
    // A worker sleeps while the daemon's thread has its core.
    premises_.workers = std::clamp(cores + 1, 2, static_cast<int>(kCpuThreads) / 2);
    premises_.expires = file_.expires();
    premises_.has_spare_cores = cores >= kCoresForPolling;
    Server& server = *premises_.transport.make_server(file_.identity()->credentials(),
                                                      std::bind_front(&Roll::Vet, &roll_), shards);
    for (int i = 0; i < shards; ++i) shards_.emplace_back(premises_, server.poller(i));
    Say("the gateway is listening on " + doorway_.address());
    NotifySystemd("READY=1");

    for (Time next_tick; AwaitEvents(next_tick - Clock::now());) {
      const Time now = Clock::now();
      doorway_.Attend(std::bind_front(&Server::Adopt, &server), now);
      if (now < next_tick) continue;
      Tick(server, now);
      next_tick = now + kTick;
    }
    Stop();
  }

 private:
  // AwaitEvents returns false on a signal to stop.
  bool AwaitEvents(Duration timeout) {
    std::vector<pollfd> watched = {{signals_.get(), POLLIN}};
    doorway_.Watch(watched);
    const timespec limit = ToTimespec(std::max<Duration>(timeout, 0ns));
    ppoll(watched.data(), watched.size(), &limit, nullptr);
    signalfd_siginfo signal = {};
    return watched[0].revents == 0 ||
           (read(signals_.get(), &signal, sizeof(signal)) > 0 && signal.ssi_signo == SIGHUP);
  }

  void Tick(Server& server, Time now) {
    bool is_any_void = roll_.Tick(now);
    file_.Follow([&] {
      is_any_void |= roll_.Obey(file_.identity());
      server.Renew(file_.identity()->credentials());
    });
    premises_.expires = file_.expires();
    for (Shard& shard : shards_) {
      if (is_any_void) shard.Review();
    }
    doorway_.Tick(now);

    // This takes each shard's lock, so one that hangs holds up the watchdog too.
    for (Shard& shard : shards_) std::ignore = shard.IsEmpty();
    if (reporter_.Connect()) {
      FleetSide side;
      SetText(side.end.address, doorway_.address());
      file_.Describe(side.end);
      roll_.Describe(side);
      reporter_.Write(side);
    }
    FlushEvents(now);
    NotifySystemd("WATCHDOG=1");
  }

  // Relays send what is unanswered to another gateway, so nothing is waited for but the farewell.
  [[noreturn]] void Stop() {
    NotifySystemd("STOPPING=1");
    premises_.is_stopping = true;
    for (Shard& shard : shards_) shard.Review();
    const Time give_up = Clock::now() + kLongestFarewell;
    for (Shard& shard : shards_) {
      while (!shard.IsEmpty() && Clock::now() < give_up) std::this_thread::sleep_for(1ms);
    }
    FlushEvents(Time::max());
    std::_Exit(0);
  }

  const Descriptor signals_;
  IdentityFile file_;
  Roll roll_;
  Doorway doorway_;
  Premises premises_;
  Reporter reporter_;
  std::deque<Shard> shards_;
};

}  // namespace

void RunGateway(const GatewayOptions& options) {
  Gateway gateway(options);
  try {
    gateway.Serve(options.threads);
  } catch (const std::exception& error) {
    Say(error.what());
    std::_Exit(1);
  }
}

}  // namespace gpussl::fleet
