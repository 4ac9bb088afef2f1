// A process's use of held keys: it finds the daemon, loads each key, and decides how long to wait.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "batching/calls/client/link.h"
#include "batching/calls/routing/side_choice.h"

namespace gpussl {

class Offloader;
struct Links;

struct HeldReply {
  enum class Kind : uint8_t {
    kDone,
    kAway,  // The daemon is, and it may be worth asking again.
    kFailed,
  };

  // RefusalOf is for an outcome other than kDone.
  [[nodiscard]] static HeldReply RefusalOf(const Link::Answer& answer);

  Kind kind = Kind::kDone;
  std::string problem;  // For the program's user.
  Outcome outcome = Outcome::kBusy;
  size_t size = 0;                         // Of the output.
  Duration work = {};                      // The daemon's CPU time.
  Whereabouts where = Whereabouts::kHere;  // From Load.
};

// IsFinal is true of an answer of the device's that the daemon's CPU would only repeat.
constexpr bool IsFinal(Outcome outcome) {
  return outcome == Outcome::kBadInput || outcome == Outcome::kSignOnly ||
         outcome == Outcome::kUnrecorded;
}

// Any thread may use a HeldClient. Its methods block until `deadline` at most, and only while the
// daemon has been there.
class HeldClient {
 public:
  explicit HeldClient(Offloader& offloader) : offloader_(offloader) {}

  // Load connects if need be, and makes sure that this process has a grant.
  [[nodiscard]] HeldReply Load(Key& key, const KeyTag& tag, Time deadline);
  // RunOnCpu does that too. It writes `output` only if it succeeds, and counts nothing.
  [[nodiscard]] HeldReply RunOnCpu(Key& key, const KeyTag& tag, const Request& request,
                                   std::span<uint8_t> output, Time deadline);
  // Reach only connects, if need be.
  [[nodiscard]] HeldReply Reach(Time deadline);
  // List sets `keys` to those that this process may use, in the order of their names. A long list
  // may take past the deadline. It throws std::invalid_argument if the daemon's answer is damaged.
  [[nodiscard]] HeldReply List(std::vector<ListedKey>& keys, Time deadline);

  // MayWait is for a caller who has found the daemon away. Once one has waited in vain, none does
  // until the daemon has answered again, so that a server goes on with its other work.
  [[nodiscard]] bool MayWait(Time deadline, const HeldReply& reply);
  void NoteAnswer() {
    if (has_given_up_.load(std::memory_order_relaxed)) has_given_up_ = false;
  }

  [[nodiscard]] SideChoice& SideOf(const Scheme& scheme) { return sides_[scheme.index()]; }

 private:
  // WithLink returns what ask(link) answers, or why there is no link to ask with.
  HeldReply WithLink(Time deadline, const auto& ask);

  Offloader& offloader_;
  std::atomic<bool> has_given_up_ = false;
  SideChoice sides_[kMostSchemes];
};

}  // namespace gpussl
