#include "batching/calls/client/daemon_connector.h"

#include <pwd.h>
#include <sys/stat.h>

#include <cstdio>
#include <vector>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/mapping.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

constexpr size_t kPasswdBuffer = 4096;

struct Connection {
  Connection(Descriptor connected, std::vector<Descriptor>& files)
      : socket(std::move(connected)),
        board(files[0], Access::kRead),
        channel(files[1], Access::kReadWrite),
        doorbell(std::move(files[2])) {}

  Descriptor socket;
  Mapping<Board> board;
  Mapping<Channel> channel;
  Descriptor doorbell;
};

std::optional<uid_t> AnyUid(const std::string& user) {
  std::vector<char> buffer(kPasswdBuffer);
  passwd entry = {};
  passwd* found = nullptr;
  getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional(entry.pw_uid) : std::nullopt;
}

}  // namespace

std::optional<uid_t> LocalUid(const std::string& user) {
  if (const auto number = ParseNumber(user)) return number;
  const OsslPtr<FILE, fclose> file(std::fopen("/etc/passwd", "re"));
  std::vector<char> buffer(kPasswdBuffer);
  passwd entry = {};
  passwd* found = nullptr;
  while (file && fgetpwent_r(file.get(), &entry, buffer.data(), buffer.size(), &found) == 0) {
    if (user == entry.pw_name) return entry.pw_uid;
  }
  return std::nullopt;
}

void DaemonConnector::Update(Duration patience) {
  // The daemon sends nothing after its welcome, so a readable socket has been hung up.
  if (link_ && AwaitReadable(link_->socket(), 0s)) {
    socket_ = doorbell_ = -1;
    link_.reset();
  }
  if (link_ || target_.socket.empty()) return;
  if (pending_) {
    patience = 0s;
  } else {
    Connect();
  }
  if (pending_ && AwaitReadable(pending_.get(), patience)) ReadWelcome();
}

void DaemonConnector::Connect() {
  why_absent_ = had_link_ ? std::optional(CpuReason::kNoDaemon) : std::nullopt;
  problem_.clear();
  // Looking first keeps socket() out of sandboxed processes on hosts with no daemon.
  struct stat status = {};
  Descriptor socket;
  if (stat(target_.socket.c_str(), &status) == 0) socket = ConnectTo(target_.socket);
  if (!socket) {
    if (errno == EAGAIN) why_absent_ = CpuReason::kNoDaemon;
    if (errno == EACCES) {
      Refuse(why_absent_, "may not open " + target_.socket + "; add this user to its group");
    }
    return;
  }
  if (const uid_t owner = PeerOf(socket).uid; !Trusts(owner)) {
    return Refuse(why_absent_, "will not hand keys to " + target_.socket +
                                   ": it is served by uid " + std::to_string(owner) +
                                   ", not by root, this user or " + "daemon_user (" +
                                   target_.daemon_user + ")");
  }
  if (!SendMessage(socket.get(), Hello())) return;
  why_absent_ = had_link_ ? CpuReason::kNoDaemon : CpuReason::kStarting;
  pending_ = std::move(socket);
  socket_ = pending_.get();
}

bool DaemonConnector::Trusts(uid_t owner) const {
  if (owner == 0 || owner == geteuid()) return true;
  return owner == (target_.daemon_uid ? target_.daemon_uid : AnyUid(target_.daemon_user));
}

void DaemonConnector::ReadWelcome() {
  socket_ = -1;
  Descriptor socket = std::move(pending_);
  Welcome welcome = {.magic = 0};
  Packet packet = ReceiveMessage(socket.get(), welcome);
  why_absent_ = CpuReason::kNoDaemon;
  if (packet.size < sizeof(welcome) || welcome.magic != kMagic) return;

  if (welcome.version != kChannelVersion) {
    return Refuse(CpuReason::kDaemonVersion,
                  "the daemon at " + target_.socket + " speaks channel version " +
                      std::to_string(welcome.version) + " and this provider speaks " +
                      std::to_string(kChannelVersion) +
                      "; the CPU serves until both are restarted from one release");
  }
  if (welcome.answer == Welcome::Answer::kFull) {
    why_absent_ = CpuReason::kClientLimit;
    problem_ = "the daemon has reached its limit on clients";
  }
  if (welcome.answer != Welcome::Answer::kChannel || packet.files.size() != 3) return;

  const auto connection = std::make_shared<Connection>(std::move(socket), packet.files);
  link_ = std::make_shared<Link>(
      Link::Ends{*connection->board, *connection->channel, connection->doorbell.get(),
                 connection->socket.get(), connection},
      /*position=*/0, target_.deadline);
  had_link_ = true;
  socket_ = connection->socket.get();
  doorbell_ = connection->doorbell.get();
}

void DaemonConnector::Refuse(std::optional<CpuReason> reason, std::string problem) {
  why_absent_ = reason;
  problem_ = std::move(problem);
  SayOnce(problem_);
}

void DaemonConnector::CloseInChild() {
  for (std::atomic<int>* fd : {&socket_, &doorbell_}) {
    if (*fd >= 0) close(fd->exchange(-1));
  }
}

}  // namespace gpussl
