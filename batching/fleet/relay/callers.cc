#include "batching/fleet/relay/callers.h"

#include <sys/mman.h>

#include <algorithm>

#include "batching/calls/channel/remote.h"
#include "batching/calls/daemon/admission.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/text.h"
#include "batching/common/system/threads.h"
#include "batching/common/system/unix_socket.h"
#include "batching/fleet/weight.h"

namespace gpussl::fleet {
namespace {

constexpr int kMessagesPerVisit = 64;
constexpr Duration kMemoryOfAName = 1min;

Request RequestOf(const Errand& errand) {
  return {errand.action == Action::kDecrypt ? Operation::kDecrypt : Operation::kSign,
          errand.variant, BytesIn(errand.input)};
}

Outcome OutcomeOf(RemoteResult result) {
  switch (result) {
    case RemoteResult::kRefused:
      return Outcome::kRefused;
    case RemoteResult::kBadInput:
      return Outcome::kBadInput;
    case RemoteResult::kSignOnly:
      return Outcome::kSignOnly;
    default:
      return Outcome::kBusy;
  }
}

}  // namespace

Callers::Callers(std::shared_ptr<Ledger> ledger, Sink sink, std::function<void()> on_name)
    : ledger_(std::move(ledger)), sink_(std::move(sink)), on_name_(std::move(on_name)) {}

Callers::~Callers() {
  for (const auto& [session, line] : lines_) End(*line);
}

Descriptor Callers::Attach(const std::shared_ptr<Session>& session) {
  int pair[2] = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    ThrowErrno("socketpair");
  }
  Descriptor ours(pair[0]);
  Descriptor theirs(pair[1]);
  std::shared_ptr<size_t> weight = weights_[session->share().get()].lock();
  if (!weight) weights_[session->share().get()] = weight = std::make_shared<size_t>();
  const auto line = std::make_shared<Line>(
      Line{session, Charge(session->share(), &UserShare::descriptors), std::move(ours), weight});
  if (!poller_.Add(line->socket, EPOLLIN, session.get())) ThrowErrno("epoll_ctl");
  lines_[session.get()] = line;
  return theirs;
}

std::shared_ptr<const LookedUpName> Callers::NameOf(uid_t uid, Time now) {
  KnownUser& user = users_[uid];
  if (user.name && (!user.name->is_known || now - user.asked < kMemoryOfAName)) return user.name;
  const auto name = std::make_shared<LookedUpName>();
  StartThread("gpussl-user", [uid, name, on_name = on_name_] {
    name->text = UserName(uid);
    name->is_known = true;
    on_name();
  }).detach();
  user = {name, now};
  return name;
}

void Callers::Bind(const Session& session, uint32_t handle, const KeyTag& tag, const KeyUser& user,
                   std::shared_ptr<const Grant> own, Time now) {
  const auto line = lines_.find(&session);
  if (line == lines_.end()) return;
  std::vector<std::shared_ptr<const RemoteKey>>& keys = line->second->keys;
  if (handle >= keys.size()) keys.resize(handle + 1);
  keys[handle] = std::make_shared<const RemoteKey>(
      RemoteKey{tag, NameOf(user.uid, now), std::move(own),
                ledger_->audit ? AuditLines::SubjectOf(tag, user) : "", ledger_->folder_changes});
}

void Callers::List(const Session& session, uint32_t slot, const KeyUser& user, Time now) {
  const auto line = lines_.find(&session);
  if (line == lines_.end()) return;
  const Slot& words = session.TakeSlot(slot);
  KeyTag cursor = words.held_key;
  if (!IsKeyName(cursor.name())) cursor = {};
  auto key = std::make_shared<const RemoteKey>(RemoteKey{cursor, NameOf(user.uid, now)});
  Errand errand = Begin(line->second, slot, 1ms * words.variant.load(), now);
  errand.key = std::move(key);
  errand.action = Action::kList;
  if (Weigh(errand, kListingWeight)) sink_(std::move(errand));
}

// Each client is heard for a while in each turn, so that none can keep the others waiting.
bool Callers::Attend(Time now) {
  bool has_blocked = false;
  poller_.VisitReady([&](const Session& session) {
    const std::shared_ptr<Line> line = lines_.at(&session);
    try {
      // A thread that blocks sends nothing more, and should not wait for a look at its socket.
      bool blocks = false;
      for (int i = 0; i < kMessagesPerVisit && !blocks && Hear(line, now, blocks); ++i) {
      }
      has_blocked |= blocks;
    } catch (const std::exception& error) {
      LogEvent("protocol", std::string("ended a client: ") + error.what());
      End(*line);
    }
  });
  return has_blocked;
}

bool Callers::Hear(const std::shared_ptr<Line>& line, Time now, bool& has_blocked) {
  RelayMessage message;
  Packet packet = ScreenMessage(line->socket.get(), message, Alarm::IsAlarm);
  if (packet.kind == Packet::Kind::kNoneYet) return false;
  if (packet.kind != Packet::Kind::kData || packet.size != sizeof(message) ||
      message.count > std::size(message.slots) || packet.files.size() > 1 ||
      (!packet.files.empty() && message.count != 1)) {
    line->session->Keep(std::move(packet.files));
    if (packet.kind == Packet::Kind::kClosed) {
      End(*line);
      return false;
    }
    throw ProtocolError(packet.kind == Packet::Kind::kNoRoom
                            ? "the daemon has no descriptor free for its job; raise ulimit -n"
                            : "it sent an invalid packet");
  }
  has_blocked = message.count == 1 && packet.files.empty();
  const std::shared_ptr<UserShare>& share = line->session->share();
  for (const uint16_t slot : std::span(message.slots).first(message.count)) {
    Errand errand = Begin(line, slot, 1ms * message.wait_ms, now);
    // An alarm that is not kept still rings by itself, a little later.
    if (!packet.files.empty() && share->descriptors < share->most_descriptors) {
      errand.alarm = {std::make_shared<Charge>(share, &UserShare::descriptors),
                      std::move(packet.files[0])};
    }
    Read(errand);
  }
  return true;
}

Errand Callers::Begin(const std::shared_ptr<Line>& line, uint32_t slot, Duration wait, Time now) {
  std::ignore = line->session->TakeSlot(slot);
  if (line->busy[slot]) throw ProtocolError("it sent a slot that it had not got back");
  line->busy.set(slot);
  return {.line = line, .slot = slot, .wait = wait, .deadline = now + RemotePatience(wait)};
}

void Callers::Read(Errand& errand) {
  const Line& line = *errand.line;
  Channel& channel = *line.session->channel();
  const Slot& slot = channel.slots[errand.slot];
  const uint32_t handle = slot.key;
  const size_t length = slot.length;
  const Operation operation = slot.operation;
  errand.key = handle < line.keys.size() ? line.keys[handle] : nullptr;
  if (!errand.key) throw ProtocolError("it named a key that it had not loaded");
  errand.action = operation == Operation::kDecrypt ? Action::kDecrypt : Action::kSign;
  errand.variant = slot.variant;

  const bool is_taken = length <= kLongestRemoteInput;
  if (is_taken) {
    errand.input.assign(reinterpret_cast<const char*>(channel.DataOf(errand.slot, length).data()),
                        length);
  }
  if (length > kBufferBytes) madvise(channel.large_buffer, kLargeBufferBytes, MADV_REMOVE);
  if (!is_taken) {
    WireAnswer refusal = {.result = RemoteResult::kBadInput,
                          .cause = "a message that goes to a gateway may have 4 MiB at most"};
    return Answer(errand, refusal);
  }
  // The terms of this host's own copy hold too.
  if (const std::shared_ptr<const Grant>& own = errand.key->own) {
    const std::shared_ptr<const PrivateKey> key = own->Open();
    const Outcome outcome = key ? own->Check(*key, RequestOf(errand)) : Outcome::kNotHeld;
    if (outcome != Outcome::kDone) return HandBack(errand, outcome);
  } else if (errand.key->folder_changes != ledger_->folder_changes) {
    return HandBack(errand, Outcome::kNotHeld);  // This host may have it by now.
  }
  if (Weigh(errand, WeightOf(length))) sink_(std::move(errand));
}

bool Callers::Weigh(Errand& errand, size_t weight) {
  size_t& users_weight = *errand.line->weight;
  if (weight_ + weight > kMostAtARelay || users_weight + weight > kMostForOneUser) {
    WireAnswer refusal = {.result = RemoteResult::kBusy,
                          .cause = "too many requests are waiting for the gateways"};
    Answer(errand, refusal);
    return false;
  }
  errand.weight = weight;
  weight_ += weight;
  users_weight += weight;
  return true;
}

Outcome Callers::Release(const Errand& errand) {
  if (ledger_->audit) {
    AuditLines line;
    line.AddUse(errand.key->subject, RequestOf(errand));
    if (!ledger_->audit->Write(line)) return Outcome::kUnrecorded;
  }
  return !errand.key->own || errand.key->own->IsCurrent() ? Outcome::kDone : Outcome::kNotHeld;
}

void Callers::Answer(Errand& errand, WireAnswer& answer) {
  if (answer.result == RemoteResult::kDone && answer.output.size() > kLongestOutput) {
    answer = {.cause = "a gateway's answer is too long"};
  }
  if (answer.is_counted()) ++results_[static_cast<size_t>(answer.result)];
  if (answer.result != RemoteResult::kDone) {
    last_failure_ = answer.cause;
    if (!errand.key->own) LogEvent("remote call", "a remote call failed: " + answer.cause);
    return HandBack(errand, OutcomeOf(answer.result),
                    std::string_view(answer.cause).substr(0, kSlotBytes));
  }
  if (errand.action == Action::kList) {
    const std::string page = FormatKeyPage(answer.page ? *answer.page : KeyPage());
    const bool fits = page.size() <= kLargeBufferBytes;
    return HandBack(errand, fits ? Outcome::kDone : Outcome::kBusy, fits ? page : "");
  }
  const Outcome outcome = Release(errand);
  HandBack(errand, outcome, outcome == Outcome::kDone ? answer.output : std::string_view(),
           answer.batch);
}

void Callers::HandBack(Errand& errand, Outcome outcome, std::string_view output, uint32_t batch) {
  Line& line = *errand.line;
  line.busy.reset(errand.slot);
  Wipe(errand.input.data(), errand.input.size());
  weight_ -= errand.weight;
  *line.weight -= std::exchange(errand.weight, 0);
  Slot& slot = line.session->channel()->slots[errand.slot];
  slot.batch = batch;
  if (slot.state == kWaiting) {
    line.session->WriteAnswer(errand.slot, outcome, BytesIn(output));
  } else {
    line.session->WriteAnswer(errand.slot, Outcome::kBusy);
  }
  line.session->HandBack(errand.slot, errand.alarm.timer.get());
}

// The socket may still hold a stranger's files, and closing those may block.
void Callers::End(Line& line) {
  if (!line.socket) return;
  poller_.Remove(line.socket);
  shutdown(line.socket.get(), SHUT_RDWR);
  std::vector<Descriptor> files;
  files.push_back(std::move(line.socket));
  line.session->Keep(std::move(files));
  line.session->End();
}

void Callers::Sweep() {
  std::erase_if(lines_, [this](const auto& each) {
    if (each.second->session->ended()) End(*each.second);
    return !each.second->socket;
  });
  std::erase_if(weights_, [](const auto& each) { return each.second.expired(); });
  std::erase_if(users_, [](const auto& each) { return each.second.name.use_count() <= 1; });
}

void Callers::Describe(FleetEnd& end) const {
  end.results = results_;
  SetText(end.last_failure, last_failure_);
}

}  // namespace gpussl::fleet
