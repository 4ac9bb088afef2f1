// A relay's end of its clients' sessions: it reads their requests, and writes the answers.
#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "batching/common/system/epoll_set.h"
#include "batching/fleet/relay/errand.h"

namespace gpussl::fleet {

struct Line {
  std::shared_ptr<Session> session;
  Charge descriptor;
  Descriptor socket;                                   // Empty once it has ended.
  std::shared_ptr<size_t> weight;                      // Of all the errands of its user.
  std::bitset<kChannelSlots> busy;                     // The slots that errands have.
  std::vector<std::shared_ptr<const RemoteKey>> keys;  // By handle.
};

// Callers trust nothing in a channel. One thread at a time may use them.
class Callers {
 public:
  using Sink = std::function<void(Errand)>;

  // `on_name` is called from another thread when a user's name has become known.
  Callers(std::shared_ptr<Ledger> ledger, Sink sink, std::function<void()> on_name);
  Callers(const Callers&) = delete;
  Callers& operator=(const Callers&) = delete;
  ~Callers();

  // These three are as RemoteExecutor's.
  [[nodiscard]] Descriptor Attach(const std::shared_ptr<Session>& session);
  void Bind(const Session& session, uint32_t handle, const KeyTag& tag, const KeyUser& user,
            std::shared_ptr<const Grant> own, Time now);
  void List(const Session& session, uint32_t slot, const KeyUser& user, Time now);

  // Attend is for when fd is readable. It returns whether a caller is now blocked on an errand.
  [[nodiscard]] int fd() const { return poller_.fd(); }
  bool Attend(Time now);
  // Sweep lets go of the sessions that have ended.
  void Sweep();
  void Answer(Errand& errand, WireAnswer& answer);
  void Describe(FleetEnd& end) const;

 private:
  struct KnownUser {
    std::shared_ptr<const LookedUpName> name;
    Time asked;
  };

  [[nodiscard]] std::shared_ptr<const LookedUpName> NameOf(uid_t uid, Time now);
  // These two throw ProtocolError. Hear returns false if there was no message.
  bool Hear(const std::shared_ptr<Line>& line, Time now, bool& has_blocked);
  [[nodiscard]] Errand Begin(const std::shared_ptr<Line>& line, uint32_t slot, Duration wait,
                             Time now);
  void Read(Errand& errand);
  // Weigh refuses the errand, and returns false, if there is no room for it.
  [[nodiscard]] bool Weigh(Errand& errand, size_t weight);
  [[nodiscard]] Outcome Release(const Errand& errand);
  void HandBack(Errand& errand, Outcome outcome, std::string_view output = {}, uint32_t batch = 0);
  void End(Line& line);

  const std::shared_ptr<Ledger> ledger_;
  const Sink sink_;
  const std::function<void()> on_name_;
  EpollSet<const Session> poller_;
  std::map<const Session*, std::shared_ptr<Line>> lines_;
  std::map<const UserShare*, std::weak_ptr<size_t>> weights_;
  std::map<uid_t, KnownUser> users_;
  size_t weight_ = 0;

  std::array<uint64_t, kRemoteResults.size()> results_ = {};
  std::string last_failure_;
};

}  // namespace gpussl::fleet
