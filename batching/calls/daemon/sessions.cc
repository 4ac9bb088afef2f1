#include "batching/calls/daemon/sessions.h"

#include <algorithm>

#include "batching/calls/channel/remote.h"
#include "batching/calls/daemon/key_loads.h"
#include "batching/calls/daemon/process_setup.h"
#include "batching/common/devices/nearest.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

using Lack = Welcome::Lack;

constexpr size_t kMostFilesToClose = 1024;

// A process in another pid namespace cannot be asked, and its own word does not count.
cpu_set_t CoresThatLinuxAllows(pid_t pid) {
  cpu_set_t cores = {};
  if (pid != 0) sched_getaffinity(pid, sizeof(cores), &cores);
  return cores;
}

KeyUser RemoteUserOf(const Slot& slot) {
  std::string who = RemoteUserIn(slot);
  if (!IsRemoteUser(who) || who.find_first_of("*?") != std::string::npos) {
    throw ProtocolError("it named a user of another host who cannot be");
  }
  return {.uid = static_cast<uid_t>(-1), .remote = std::move(who)};
}

}  // namespace

Sessions::Sessions(const Devices& devices, Keyring& keyring, std::shared_ptr<Ledger> ledger,
                   RemoteExecutor* remote, Disposer& disposer, Status& status)
    : devices_(devices),
      keyring_(keyring),
      ledger_(std::move(ledger)),
      remote_(remote),
      disposer_(disposer),
      status_(status) {}

Sessions::~Sessions() {
  for (Client& client : clients_) End(client);
  const Time give_up = Clock::now() + 2s;
  for (Client& client : clients_) {
    while (client.session->share()->threads != 0 && Clock::now() < give_up) {
      std::this_thread::sleep_for(100us);
    }
    disposer_.Dispose(std::move(client.session));
  }
}

std::shared_ptr<UserShare> Sessions::ShareOf(uid_t uid) {
  std::shared_ptr<UserShare> share = shares_[uid].lock();
  if (!share) shares_[uid] = share = std::make_shared<UserShare>(DescriptorsForOneUser());
  return share;
}

bool Sessions::HasRoomForSession(const UserShare& share) const {
  return clients_.size() < kMostSessions && share.sessions < kSessionsForOneUser &&
         share.descriptors < share.most_descriptors;
}

bool Sessions::HasRoomOnDevice(const UserShare& share, size_t on_devices) const {
  return on_devices < kMostDeviceSessions && share.device_sessions < kDeviceSessionsForOneUser &&
         share.descriptors + Session::DescriptorsFor(true) <= share.most_descriptors;
}

Lack Sessions::LackOf(const Hello& hello, const UserShare& share) const {
  if (hello.advice_version != kAdviceVersion) return Lack::kOtherAdvice;
  if (devices_.CountHealthy() == 0) {
    return devices_.IsAnyStarting() ? Lack::kStarting : Lack::kNoDevice;
  }
  return HasRoomOnDevice(share, CountOn(std::nullopt)) ? Lack::kNothing : Lack::kNoRoom;
}

void Sessions::Admit(Descriptor& socket, const Hello& hello, const Peer& peer) {
  const std::shared_ptr<UserShare> share = ShareOf(peer.uid);
  if (!HasRoomForSession(*share)) {
    NoteLimit(peer, "it uses the CPU, and waits for any held key");
    SendMessage(socket.get(), Welcome{.answer = Welcome::Answer::kFull});
    return;
  }
  const Lack lack = LackOf(hello, *share);
  if (lack == Lack::kNoRoom) NoteLimit(peer, "it uses the CPU");
  if (lack == Lack::kOtherAdvice) ++status_.refused_for_version;

  const bool has_device = lack == Lack::kNothing;
  const std::optional device = has_device ? std::optional(DeviceFor(peer.cores)) : std::nullopt;
  Client& client = clients_.emplace_back(
      Client{.session = std::make_shared<Session>(std::move(socket), share,
                                                  CoresThatLinuxAllows(peer.pid), has_device),
             .peer = peer,
             .takes_advice = lack != Lack::kOtherAdvice,
             .device = device});
  try {
    Open(client, lack);
  } catch (const std::exception&) {
    End(client);
    throw;
  }
}

void Sessions::Open(Client& client, Lack lack) {
  Session& session = *client.session;
  const Descriptor memory = session.channel().TakeFile();
  const Descriptor alarms = session.TakeClientsEndOfAlarms();
  UnlockMostOf(*session.channel());
  session.channel()->opened = ReadClocks();
  client.entry = roster_.Add(session, client.takes_advice ? &ReportIn(*session.channel()) : nullptr,
                             client.peer);
  if (!poller_.Add(session.socket(), EPOLLIN, &client)) ThrowErrno("epoll_ctl");

  std::vector<int> files = {memory.get()};
  if (client.device) {
    Scheduler& scheduler = devices_.scheduler(*client.device);
    client.scheduler = scheduler.shared();
    files.insert(files.end(),
                 {scheduler.shared()->board.file().get(), session.doorbell().get(), alarms.get()});
    scheduler.Attach(client.session);
  }
  RemoteExecutor* const remote = RemoteFor(client);
  const Descriptor relay = remote != nullptr ? remote->Attach(client.session) : Descriptor();
  if (relay) files.push_back(relay.get());
  const Welcome welcome = {.lack = lack, .is_relay = relay ? 1U : 0U};
  if (!SendMessage(session.socket().get(), welcome, files)) End(client);
}

void Sessions::NoteLimit(const Peer& peer, const std::string& consequence) {
  ++status_.refused_at_limit;
  LogEvent("client limit", peer.InWords() +
                               " is past a limit on clients or descriptors, the daemon's or its "
                               "user's; " +
                               consequence);
}

// A device has room while it has less than about one and a half times its share of the clients.
size_t Sessions::DeviceFor(const cpu_set_t& cores) const {
  const size_t room = 2 + 3 * CountOn(std::nullopt) / (2 * devices_.size());
  Nearest nearest;
  for (size_t i = 0; i < devices_.size(); ++i) {
    if (!devices_.IsHealthy(i)) continue;
    cpu_set_t shared;
    CPU_AND(&shared, &cores, &devices_.scheduler(i).board().near_cores);
    nearest.Consider(i, CPU_COUNT(&shared) != 0, CountOn(i), room);
  }
  return nearest.best().value_or(0);  // One that has just failed still refuses promptly.
}

size_t Sessions::CountOn(std::optional<size_t> device) const {
  return std::ranges::count_if(clients_, [device](const Client& client) {
    return client.device && (!device || client.device == device) && !client.is_superseded &&
           !client.session->ended();
  });
}

bool Sessions::HasWorkingDevice(const Client& client) const {
  return client.device && devices_.IsHealthy(*client.device) &&
         client.scheduler.lock() == devices_.scheduler(*client.device).shared();
}

void Sessions::Supersede(Client& client) {
  client.is_superseded = true;
  client.session->channel()->is_superseded = 1;
}

void Sessions::OfferDevices() {
  if (devices_.CountHealthy() == 0) return;
  const size_t on_devices = CountOn(std::nullopt);
  for (Client& client : clients_) {
    if (client.is_superseded || !client.takes_advice || HasWorkingDevice(client)) continue;
    if (client.device || HasRoomOnDevice(*client.session->share(), on_devices)) Supersede(client);
  }
}

void Sessions::Rebalance() {
  const size_t share =
      std::max<size_t>(CountOn(std::nullopt) / std::max<size_t>(devices_.CountHealthy(), 1), 1);
  std::vector<size_t> kept(devices_.size());
  for (Client& client : clients_) {
    const bool is_live = client.device && !client.is_superseded && !client.session->ended();
    if (is_live && ++kept[*client.device] > share) Supersede(client);
  }
}

void Sessions::UnlockChannels() {
  for (const Client& client : clients_) UnlockMostOf(*client.session->channel());
}

// Each client is heard once in a turn, so that none can keep the others waiting.
void Sessions::Attend() {
  poller_.VisitReady([this](Client& client) {
    try {
      if (Hear(client)) return;
    } catch (const ProtocolError& error) {
      ++status_.expelled;
      LogEvent("protocol", "ended " + client.peer.InWords() + ": " + error.what());
    } catch (const std::exception& error) {
      LogEvent("resources", "ended " + client.peer.InWords() + ": " + error.what());
    }
    End(client);
  });
}

bool Sessions::Hear(Client& client) {
  using Kind = SessionMessage::Kind;
  Session& session = *client.session;
  if (session.ended()) return false;
  SessionMessage message;
  Packet packet = ScreenMessage(session.socket().get(), message, [](int /*fd*/) { return true; });
  if (packet.kind == Packet::Kind::kNoneYet) return true;
  if (packet.kind == Packet::Kind::kNoRoom) {
    throw std::runtime_error("the daemon has no descriptor free; raise ulimit -n");
  }
  const bool is_whole =
      packet.kind == Packet::Kind::kData && packet.size == sizeof(message) && packet.sender;
  const bool is_proof = message.kind == Kind::kProveHeldKey || message.kind == Kind::kListProvedKey;
  const bool may_have_files =
      is_whole && is_proof && packet.sender->uid == 0 && disposer_.waiting() < kMostFilesToClose;
  if (!is_whole || (!packet.files.empty() && !may_have_files)) {
    session.Keep(std::move(packet.files));
    if (packet.kind == Packet::Kind::kClosed) return false;
    throw ProtocolError("it sent an invalid packet");
  }
  // The files are closed on the disposer's thread, however this ends.
  const auto dispose = [this](std::vector<Descriptor>* files) {
    if (!files->empty()) disposer_.Dispose(std::move(*files));
  };
  const std::unique_ptr<std::vector<Descriptor>, decltype(dispose)> files(&packet.files, dispose);

  const auto user = [&] {
    return client.peer.is_gateway
               ? RemoteUserOf(session.TakeSlot(message.index))
               : KeyUser{packet.sender->uid, packet.sender->pid, client.peer.name};
  };
  RemoteExecutor* const remote = RemoteFor(client);
  switch (message.kind) {
    case Kind::kStartThread:
    case Kind::kStartSpareThread:
      client.cpu.StartThread(client.session, message.index,
                             message.kind == Kind::kStartSpareThread);
      return true;
    case Kind::kLoadHeldKey:
      LoadHeldKey(session, message.index, keyring_, ledger_, remote, user(), std::nullopt);
      return true;
    case Kind::kProveHeldKey:
      LoadHeldKey(session, message.index, keyring_, ledger_, remote, user(), *files);
      return true;
    case Kind::kListHeldKeys:
      ListHeldKeys(session, message.index, catalog_, user(), std::nullopt);
      return true;
    case Kind::kListProvedKey:
      ListHeldKeys(session, message.index, catalog_, user(), *files);
      return true;
    case Kind::kListRemoteKeys:
      if (remote == nullptr) break;
      ListRemoteKeys(session, message.index, *remote, user());
      return true;
  }
  throw ProtocolError("it sent an unknown message");
}

void Sessions::End(Client& client) {
  if (std::exchange(client.is_over, true)) return;
  poller_.Remove(client.session->socket());
  client.session->End();
  client.cpu.Dismiss(*client.session);
}

void Sessions::Sweep() {
  std::erase_if(clients_, [this](Client& client) {
    if (!client.is_over) return false;
    if (client.session.use_count() != 1) {
      client.cpu.Dismiss(*client.session);  // A thread may have missed the first call.
      return false;
    }
    if (client.entry) roster_.Remove(*client.entry);
    disposer_.Dispose(std::move(client.session));
    return true;
  });
  std::erase_if(shares_, [](const auto& each) { return each.second.expired(); });
}

void Sessions::Describe(Status& status) const {
  for (size_t i = 0; i < status.devices.size(); ++i) status.devices[i].clients = CountOn(i);
  roster_.Describe(status);
}

}  // namespace gpussl
