#include "batching/calls/client/daemon_connector.h"

#include "batching/calls/channel/messages.h"
#include "batching/calls/client/approach.h"
#include "batching/common/system/mapping.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/sandbox.h"
#include "batching/common/system/say.h"
#include "batching/common/system/threads.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

Hello Introduction(const Target& target) {
  Hello hello = {.pid = getpid(), .cores = ProcessCores(), .quota = ProcessQuota()};
  if (target.is_gateway) hello.purpose = Hello::Purpose::kGatewaySession;
  ExecutedName().copy(hello.name, sizeof(hello.name) - 1);
  return hello;
}

struct Absence {
  CpuReason reason;
  const char* problem;
};

Absence AbsenceOf(Welcome::Lack lack) {
  switch (lack) {
    case Welcome::Lack::kStarting:
      return {CpuReason::kStarting, "the daemon's device is starting"};
    case Welcome::Lack::kNoRoom:
      return {CpuReason::kClientLimit, "the daemon has reached its limit on clients"};
    case Welcome::Lack::kOtherAdvice:
      return {CpuReason::kDaemonVersion,
              "the daemon is of another release; the CPU serves until both are restarted from one"};
    default:
      return {CpuReason::kNoDevice, "the daemon has no device that works"};
  }
}

}  // namespace

struct DaemonConnector::Connection {
  DaemonLine line;
  ClockReading before_hello;
  std::optional<Mapping<Channel>> channel;
  std::optional<Mapping<Board>> board;
  Board stand_in = {};  // For a session with no device.
};

// A superseded link serves until the next is there, and lasts until its last call is over.
void DaemonConnector::Update(Duration patience) {
  if (link_ && link_->IsLost()) {
    open_line_ = nullptr;
    link_.reset();
  }
  if ((link_ && !link_->is_superseded()) || target_.socket.empty()) return;
  if (link_ || pending_) patience = 0s;
  if (!pending_) Connect();
  if (!pending_) return;
  const int socket = pending_->line.socket.get();
  if (socket < 0 || AwaitReadable(socket, patience)) ReadWelcome();
}

void DaemonConnector::Connect() {
  why_absent_ = has_met_ ? std::optional(CpuReason::kNoDaemon) : std::nullopt;
  const bool was_not_admitted = std::exchange(not_admitted_, false);
  is_turned_away_ = false;
  problem_.clear();
  auto [socket, obstacle, problem] = ApproachDaemon(target_);
  if (obstacle == Approach::Obstacle::kNotAdmitted) return NoteNotAdmitted();
  if (obstacle == Approach::Obstacle::kBacklog) why_absent_ = CpuReason::kNoDaemon;
  if (obstacle == Approach::Obstacle::kShortage) why_absent_ = CpuReason::kNoDescriptor;
  if (!problem.empty()) return Refuse(why_absent_, problem);
  if (!socket) return;
  why_absent_ = has_met_ ? CpuReason::kNoDaemon : CpuReason::kStarting;
  const ClockReading before_hello = ReadClocks();
  if (!SendMessage(socket.get(), Introduction(target_))) return;
  auto connection = std::make_shared<Connection>();
  connection->before_hello = before_hello;
  connection->line.owner = PeerOf(socket).uid;
  connection->line.socket.Hold(std::move(socket));
  pending_ = std::move(connection);
  pending_line_ = &pending_->line;
  if (was_not_admitted) NoteNotAdmitted();  // This stands until the answer says otherwise.
}

void DaemonConnector::ReadWelcome() {
  pending_line_ = nullptr;
  const std::shared_ptr<Connection> connection = std::move(pending_);
  Welcome welcome = {.magic = 0};
  Packet packet = ReceiveMessage(connection->line.socket.get(), welcome);
  why_absent_ = CpuReason::kNoDaemon;
  not_admitted_ = false;
  problem_.clear();
  if (packet.size < kShortestGreeting || welcome.magic != kMagic) return;

  is_turned_away_ =
      welcome.version != kChannelVersion || welcome.answer == Welcome::Answer::kNotAdmitted;
  if (welcome.version != kChannelVersion) {
    return Refuse(CpuReason::kDaemonVersion,
                  "the daemon at " + target_.socket + " speaks channel version " +
                      std::to_string(welcome.version) + " and this provider speaks " +
                      std::to_string(kChannelVersion) +
                      "; the CPU serves, and no held key works, until both are restarted from one "
                      "release");
  }
  if (welcome.answer == Welcome::Answer::kNotAdmitted) return NoteNotAdmitted();
  if (welcome.answer == Welcome::Answer::kFull) {
    why_absent_ = CpuReason::kClientLimit;
    problem_ = AbsenceOf(Welcome::Lack::kNoRoom).problem;
  }
  if (welcome.answer != Welcome::Answer::kSession) return;
  connection->line.is_relay = welcome.is_relay != 0;
  OpenSession(connection, welcome.lack, std::move(packet.files));
}

void DaemonConnector::OpenSession(const std::shared_ptr<Connection>& connection, Welcome::Lack lack,
                                  std::vector<Descriptor> files) {
  const bool has_device = lack == Welcome::Lack::kNothing;
  if (files.size() != (has_device ? 4U : 1U) + (connection->line.is_relay ? 1 : 0)) {
    why_absent_ = CpuReason::kNoDescriptor;
    return;
  }
  Channel& channel = *connection->channel.emplace(files[0], Access::kReadWrite);
  const std::optional<Duration> skew =
      ClockSkew(connection->before_hello, channel.opened, ReadClocks());
  if (!skew) return;
  if (connection->line.is_relay) connection->line.relay.Hold(std::move(files.back()));

  std::optional<CpuReason> why_no_device;
  if (has_device) {
    connection->board.emplace(files[1], Access::kRead);
    connection->line.doorbell.Hold(std::move(files[2]));
    connection->line.alarms.Hold(std::move(files[3]));
  } else {
    const Absence absence = AbsenceOf(lack);
    why_no_device = absence.reason;
    Board& stand_in = connection->stand_in;
    std::string_view(absence.problem).copy(stand_in.problem, sizeof(stand_in.problem) - 1);
    stand_in.state = DeviceState::kUnavailable;
    if (lack == Welcome::Lack::kOtherAdvice) SayOnce(absence.problem);
  }
  const Board& board = has_device ? **connection->board : connection->stand_in;
  std::shared_ptr<Link> link = Link::Make(
      {board, channel, ReportIn(channel), &connection->line, connection, *skew, why_no_device},
      target_);
  open_line_ = &connection->line;
  link_ = std::move(link);
  has_met_ = true;
}

HeldReply DaemonConnector::WhyNoHeldKeys() const {
  using Kind = HeldReply::Kind;
  if (target_.socket.empty()) {
    return {Kind::kFailed, "the setting socket is none, so there is no daemon"};
  }
  // Whatever else is in the way may be what a stopped daemon has left, or a squatter on its name.
  if (!problem_.empty()) return {is_turned_away_ ? Kind::kFailed : Kind::kAway, problem_};
  const char* const why = pending_ ? " does not answer"
                          : why_absent_ == CpuReason::kNoDescriptor
                              ? " cannot be reached, for want of a free descriptor"
                              : " is not running";
  return {Kind::kAway, "the daemon at " + target_.socket + why};
}

// Such a process may still drive a GPU itself.
void DaemonConnector::NoteNotAdmitted() {
  not_admitted_ = true;
  Refuse(has_met_ ? std::optional(CpuReason::kNotAdmitted) : std::nullopt, WhyNotAdmitted(target_));
}

void DaemonConnector::Refuse(std::optional<CpuReason> reason, std::string problem) {
  why_absent_ = reason;
  problem_ = std::move(problem);
  SayOnce(problem_);
}

void DaemonConnector::CloseInChild() {
  for (std::atomic<DaemonLine*>* const each : {&pending_line_, &open_line_}) {
    if (DaemonLine* const line = each->exchange(nullptr)) line->Close();
  }
}

}  // namespace gpussl
