#include "batching/calls/daemon/reception.h"

#include <algorithm>

#include "batching/calls/daemon/admission.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

constexpr Duration kLongestSilence = 5s;  // From a visitor that has not said hello.
constexpr size_t kMaxVisitors = 256;
constexpr size_t kMostUnclosed = 2048;
constexpr size_t kMaxRefusedUsers = 16;

}  // namespace

void Reception::Watch(std::vector<pollfd>& watched) const {
  const bool accepting = accepting_ && disposer_.waiting() < kMostUnclosed;
  for (const Listener& listener : listeners_) {
    watched.push_back({accepting ? listener.fd() : -1, POLLIN});
    watched.push_back({accepting ? listener.abstract_fd() : -1, POLLIN});
  }
  watched.push_back({lookups_.bell().fd(), POLLIN});
  for (const Visitor& visitor : visitors_) {
    if (!visitor.query) watched.push_back({visitor.socket.get(), POLLIN});
  }
}

void Reception::Attend(std::span<const pollfd> watched, const Greeter& greet) {
  for (size_t i = 0; i < 2 * listeners_.size(); ++i) {
    if (watched[i].revents != 0) Accept(listeners_[i / 2], /*by_abstract_name=*/i % 2 != 0);
  }
  if (watched[2 * listeners_.size()].revents != 0) lookups_.bell().Silence();
  const Time now = Clock::now();
  size_t place = visitors_.size();
  // The oldest silent visitors make room, so that they cannot lock others out.
  std::erase_if(visitors_, [&](Visitor& visitor) {
    const bool crowded_out = place-- > kMaxVisitors || now - visitor.arrived > kLongestSilence;
    if (!Hear(visitor, greet) && !crowded_out) return false;
    if (visitor.socket) disposer_.Dispose(std::move(visitor.socket));
    return true;
  });
}

void Reception::Tick() {
  accepting_ = true;
  for (Listener& listener : listeners_) listener.Tick();
}

void Reception::Accept(const Listener& listener, bool by_abstract_name) {
  constexpr int kAtOnce = 64;
  for (int i = 0; i < kAtOnce; ++i) {
    Descriptor socket(accept4(by_abstract_name ? listener.abstract_fd() : listener.fd(), nullptr,
                              nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE && errno != ENOMEM) return;
      LogEvent("resources",
               "out of file descriptors or memory, so new clients wait; raise ulimit -n");
      accepting_ = false;  // Until the next tick.
      return;
    }
    Visitor& visitor = visitors_.emplace_back(
        Visitor{std::move(socket), Clock::now(),
                by_abstract_name ? Door::kAbstractName : listener.door(), !by_abstract_name});
    if (by_abstract_name) Judge(listener, visitor);
  }
}

void Reception::Judge(const Listener& listener, Visitor& visitor) try {
  const std::optional<struct stat> file = listener.file();
  if (!file) return;
  visitor.admitted = WouldAdmit(*file, visitor.socket);
  if (visitor.admitted != true) visitor.query = {PeerOf(visitor.socket).uid, *file};
} catch (const std::exception&) {
  visitor.admitted = false;
}

bool Reception::AwaitLookup(Visitor& visitor) {
  if (!visitor.query) return true;
  if (!visitor.lookup) visitor.lookup = lookups_.Start(*visitor.query);
  if (!visitor.lookup || !visitor.lookup->is_done) return false;
  if (!visitor.admitted) visitor.admitted = visitor.lookup->would_admit;
  if (!*visitor.admitted) NoteRefused(*visitor.query, *visitor.lookup);
  visitor.query.reset();
  return true;
}

void Reception::NoteRefused(const UserQuery& query, const UserLookup& lookup) {
  ++status_.not_admitted;
  std::vector<RefusedUser>& users = status_.refused_users;
  auto user = std::ranges::find(users, query.uid, &RefusedUser::uid);
  if (user == users.end()) {
    if (users.size() == kMaxRefusedUsers) users.erase(users.begin());
    user = users.insert(users.end(), {query.uid, lookup.name, lookup.remedy});
    LogEvent("not admitted",
             "user " + user->name + " is not admitted. To admit them: " + user->remedy);
  }
  ++user->connections;
}

bool Reception::Hear(Visitor& visitor, const Greeter& greet) try {
  if (!AwaitLookup(visitor)) return false;
  Hello hello = {.magic = 0};
  Packet packet = ScreenMessage(visitor.socket.get(), hello, [](int /*fd*/) { return false; });
  if (packet.kind == Packet::Kind::kNoneYet) return false;
  if (!packet.files.empty()) disposer_.Dispose(std::move(packet.files));
  if (packet.kind == Packet::Kind::kClosed) return true;

  if (visitor.admitted != true) {
    SendMessage(visitor.socket.get(), Welcome{.answer = Welcome::Answer::kNotAdmitted});
  } else if (packet.kind != Packet::Kind::kData || packet.size < kShortestGreeting ||
             hello.magic != kMagic) {
    ++status_.expelled;
    LogEvent("protocol", "ended a connection (" + PidInWords(PeerOf(visitor.socket).pid) +
                             "): it did not begin with a greeting");
  } else {
    std::erase_if(status_.refused_users, [uid = PeerOf(visitor.socket).uid](
                                             const RefusedUser& user) { return user.uid == uid; });
    greet(visitor.socket, hello, visitor.door);
  }
  return true;
} catch (const std::exception& error) {
  LogEvent("resources", std::string("turned a client away: ") + error.what());
  return true;
}

}  // namespace gpussl
