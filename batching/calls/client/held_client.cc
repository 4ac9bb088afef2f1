#include "batching/calls/client/held_client.h"

#include "batching/calls/client/offloader.h"
#include "batching/common/system/guest.h"
#include "batching/common/system/say.h"

namespace gpussl {
namespace {

using Kind = HeldReply::Kind;

// A caller that may not wait for the daemon must still give one that is back the time to say so.
constexpr Duration kWelcomePatience = 20ms;
constexpr Duration kPatienceAfterGivingUp = 250ms;
constexpr Duration kWorthMentioning = 2s;
// A key's terms may change between its loading and its use.
constexpr int kMostLoads = 8;

}  // namespace

HeldReply HeldReply::RefusalOf(const Link::Answer& answer) {
  std::string problem(InWords(answer.outcome));
  if (answer.is_remote && !answer.cause.empty()) {
    problem = answer.cause;
  } else if (answer.outcome == Outcome::kRefused) {
    problem = "uid " + std::to_string(geteuid()) +
              " is not allowed to use it, or the daemon does not hold it; the daemon's log says "
              "which";
  } else if (answer.outcome == Outcome::kKeyLimit) {
    problem = "this process is using " + std::to_string(kChannelKeys) + " other keys";
  } else if (!answer.cause.empty()) {
    problem = "the daemon cannot open it: " + answer.cause;
  }
  return {Kind::kFailed, std::move(problem), answer.outcome};
}

HeldReply HeldClient::WithLink(Time deadline, const auto& ask) {
  const Guest guest;
  // A link may have been lost long ago, and only a call finds that out.
  for (int losses = 0, loads = 0; losses < 2;) {
    const Duration patience = has_given_up_ ? kPatienceAfterGivingUp : kWelcomePatience;
    HeldReply why_not;
    const std::shared_ptr<const Links> links = offloader_.LinksWithDaemon(patience, why_not);
    if (!links) return why_not;

    const std::optional<Link::Answer> answer = ask(*links->daemon);
    if (!answer) {
      ++losses;
      if (Clock::now() >= deadline) break;
    } else if (answer->outcome == Outcome::kDone) {
      return {.outcome = Outcome::kDone,
              .size = answer->size,
              .work = answer->work,
              .where = answer->where};
    } else if (answer->outcome != Outcome::kNotHeld || ++loads == kMostLoads) {
      NoteAnswer();
      return HeldReply::RefusalOf(*answer);
    }
  }
  // The next caller finds this connection waiting for its welcome, and so does not wait itself.
  HeldReply ignored;
  offloader_.LinksWithDaemon(0s, ignored);
  return {Kind::kAway, "the daemon at " + offloader_.target().socket + " does not answer"};
}

HeldReply HeldClient::Reach(Time deadline) {
  return WithLink(deadline, [](Link& /*link*/) { return Link::Answer{.outcome = Outcome::kDone}; });
}

HeldReply HeldClient::List(std::vector<ListedKey>& keys, Time deadline) {
  // The daemon reads files for each page, however short key_wait is.
  const Duration patience = std::max<Duration>(offloader_.target().key_wait, 1s);
  HeldReply reply =
      WithLink(deadline, [&](Link& link) { return link.ListHeldKeys(keys, patience); });
  if (reply.kind == Kind::kDone) NoteAnswer();
  return reply;
}

HeldReply HeldClient::Load(Key& key, const KeyTag& tag, Time deadline) {
  return WithLink(deadline, [&](Link& link) { return link.LoadHeldKey(key, tag, deadline); });
}

HeldReply HeldClient::RunOnCpu(Key& key, const KeyTag& tag, const Request& request,
                               std::span<uint8_t> output, Time deadline) {
  // The caller may have spent its time on a device that did not answer.
  deadline = std::max(deadline, Clock::now() + offloader_.target().key_wait / 4);
  HeldReply reply = WithLink(deadline, [&](Link& link) {
    const std::optional<Link::Answer> loaded = link.LoadHeldKey(key, tag, deadline);
    const bool is_loaded = loaded && loaded->outcome == Outcome::kDone;
    return is_loaded ? link.RunOnDaemonsCpu(key, request, output, deadline) : loaded;
  });
  if (reply.kind == Kind::kDone) NoteAnswer();
  return reply;
}

bool HeldClient::MayWait(Time deadline, const HeldReply& reply) {
  const Guest guest;
  const Duration left = deadline - Clock::now();
  if (left <= 0s) has_given_up_ = true;
  if (has_given_up_) return false;
  if (offloader_.target().key_wait - left >= kWorthMentioning) {
    SayOnce("a held key is waiting: " + reply.problem);
  }
  return true;
}

}  // namespace gpussl
