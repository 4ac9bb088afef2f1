#include "batching/fleet/relay/dispatcher.h"

#include <algorithm>

#include "batching/fleet/relay/relay.h"
#include "cuda/base/wiped.h"

namespace gpussl::fleet {
namespace {

// A gateway that answers pings may still have a daemon or a GPU that hangs.
constexpr Duration kPatienceWithAnAnswer = 200ms;  // Beyond a few of another gateway's answers.
// For so long a key is asked last of a gateway that has refused it.
constexpr Duration kMemoryOfARefusal = 10s;

constexpr uint32_t Bit(size_t gateway) { return uint32_t{1} << gateway; }
static_assert(kMostGateways <= 32);

std::string Besides(const std::string& more) { return more.empty() ? "" : ". " + more; }

// Merge keeps the keys of both, as far as each has told of all that it has. The first has a name
// that they share.
void Merge(KeyPage& whole, KeyPage more) {
  std::optional<std::string> last;
  for (const KeyPage* const page : {&whole, &more}) {
    if (page->has_more && (!last || page->keys.back().name < *last)) last = page->keys.back().name;
  }
  std::vector<ListedKey>& keys = whole.keys;
  std::ranges::move(more.keys, std::back_inserter(keys));
  std::ranges::stable_sort(keys, {}, &ListedKey::name);
  keys.erase(std::ranges::unique(keys, {}, &ListedKey::name).begin(), keys.end());
  if (last) std::erase_if(keys, [&](const ListedKey& key) { return key.name > *last; });
  whole.has_more = last.has_value();
}

}  // namespace

Dispatcher::Dispatcher(const std::vector<std::string>& addresses, const Transport& transport,
                       Finish finish, Time now)
    : finish_(std::move(finish)), last_usable_(addresses.size(), now) {
  for (const std::string& address : addresses) uplinks_.emplace_back(address, transport);
}

bool Dispatcher::Add(Errand errand, Time now) {
  const auto place = errands_.emplace(next_id_++, std::move(errand)).first;
  if (!Advance(place->first, place->second, now)) return place->second.sent_to != 0;
  errands_.erase(place);
  return true;
}

std::optional<size_t> Dispatcher::Choose(const Errand& errand, Time now) const {
  const uint32_t doubted =
      now - errand.key->refused < kMemoryOfARefusal ? errand.key->refused_by : 0;
  const auto rank = [&](size_t i) {
    return std::pair((doubted & Bit(i)) != 0, uplinks_[i].Cost(now));
  };
  std::optional<size_t> best;
  for (size_t i = 0; i < uplinks_.size(); ++i) {
    if (((errand.sent_to | errand.refused_by) & Bit(i)) != 0 || !uplinks_[i].IsUsable(now)) {
      continue;
    }
    if (errand.action == Action::kList) return i;  // Each has its turn, in a fixed order.
    if (!best || rank(i) < rank(*best)) best = i;
  }
  return best;
}

bool Dispatcher::MayReturn(const Errand& errand, Time now) const {
  for (size_t i = 0; i < uplinks_.size(); ++i) {
    if ((errand.refused_by & Bit(i)) == 0 && now - last_usable_[i] <= errand.wait) return true;
  }
  return false;
}

bool Dispatcher::IsInGoodHands(const Errand& errand, std::optional<size_t> other, Time now) const {
  if (other && now - errand.sent > kPatienceWithAnAnswer + 4 * uplinks_[*other].Cost(now)) {
    return false;
  }
  for (size_t i = 0; i < uplinks_.size(); ++i) {
    if ((errand.sent_to & Bit(i)) != 0 && uplinks_[i].IsUsable(now)) return true;
  }
  return false;
}

bool Dispatcher::Advance(uint64_t id, Errand& errand, Time now) {
  if (now >= errand.deadline) {
    const char* const cause = errand.key->user->is_known
                                  ? "no gateway has answered in time"
                                  : "this host's user database does not answer";
    if (errand.sent_to == 0 && errand.refused_by != 0) {
      Fail(errand, errand.refusal, errand.cause + Besides(Troubles(now)));
    } else {
      Fail(errand, RemoteResult::kLate, cause + Besides(Troubles(now)));
    }
    return true;
  }
  if (!errand.key->user->is_known) return false;
  const std::optional<size_t> choice = Choose(errand, now);
  if (IsInGoodHands(errand, choice, now)) return false;
  if (choice) {
    uplinks_[*choice].Add(id, errand, now);
    errand.sent_to |= Bit(*choice);
    errand.latest = latest_ = *choice;
    errand.sent = now;
    return false;
  }
  // Once the gateways have been away for long nobody waits, so a server gets on with its other
  // work. Nor does a caller that can have this host's own key instead.
  const bool may_wait = !errand.key->own && (errand.sent_to != 0 || MayReturn(errand, now));
  if (errand.sent_to == 0 && errand.refused_by != 0) {
    // One that is restarting may have the key. A refusal for want of room is passed on at once.
    if (may_wait && errand.refusal == RemoteResult::kRefused) return false;
    Fail(errand, errand.refusal, errand.cause + Besides(Troubles(now)));
    return true;
  }
  if (may_wait) return false;
  Fail(errand, RemoteResult::kUnavailable, "no gateway is serving. " + Troubles(now));
  return true;
}

void Dispatcher::Take(const Event& event, Time now) {
  const auto owns = [&event](const Uplink& uplink) { return uplink.Owns(event.stream.get()); };
  const auto uplink = std::ranges::find_if(uplinks_, owns);
  if (!event.stream || uplink == uplinks_.end()) return;
  const std::pair before = {uplink->is_connected(), uplink->IsUsable(now)};
  const size_t number = uplink - uplinks_.begin();
  for (WireAnswer& answer : uplink->Take(event, now)) {
    Settle(number, answer, now);
    Wipe(answer.output.data(), answer.output.size());
  }
  if (before.second) last_usable_[number] = now;
  if (before != std::pair(uplink->is_connected(), uplink->IsUsable(now))) Review(now);
}

void Dispatcher::Settle(size_t from, WireAnswer& answer, Time now) {
  const auto place = errands_.find(answer.id);
  if (place == errands_.end() || (place->second.sent_to & Bit(from)) == 0) return;
  Errand& errand = place->second;
  errand.sent_to &= ~Bit(from);
  if (answer.result == RemoteResult::kUnavailable) return;  // The next Review sends it again.

  if (answer.result == RemoteResult::kDone && errand.action == Action::kList) {
    // The others may have more keys, so this counts as a refusal of those.
    if (!errand.listed) errand.listed = std::make_unique<KeyPage>();
    if (answer.page) Merge(*errand.listed, std::move(*answer.page));
    answer.result = RemoteResult::kRefused;
  }
  if (answer.result == RemoteResult::kDone) {
    if (errand.latest == from) uplinks_[from].Learn(now - errand.sent);
    finish_(errand, answer);
    errands_.erase(place);
    return;
  }
  // Another gateway may have the key, or room.
  const bool is_final =
      answer.result == RemoteResult::kBadInput || answer.result == RemoteResult::kSignOnly;
  errand.refused_by |= is_final ? ~uint32_t{0} : Bit(from);
  if (is_final) errand.sent_to = 0;
  if (answer.result == RemoteResult::kRefused) {
    errand.key->refused_by = errand.refused_by;
    errand.key->refused = now;
  }
  errand.refusal = answer.result;
  errand.cause = "the gateway at " + uplinks_[from].address() + " says: " + answer.cause;
  if (Advance(place->first, errand, now)) errands_.erase(place);
}

void Dispatcher::Review(Time now) {
  uint32_t connected = 0;
  for (size_t i = 0; i < uplinks_.size(); ++i) {
    if (uplinks_[i].is_connected()) connected |= Bit(i);
    if (uplinks_[i].IsUsable(now)) last_usable_[i] = now;
  }
  for (auto each = errands_.begin(); each != errands_.end();) {
    each->second.sent_to &= connected;
    each = Advance(each->first, each->second, now) ? errands_.erase(each) : std::next(each);
  }
}

void Dispatcher::Flush() {
  for (Uplink& uplink : uplinks_) uplink.Flush();
}

void Dispatcher::Fail(Errand& errand, RemoteResult result, std::string cause) {
  WireAnswer answer = {.result = result, .cause = std::move(cause)};
  if (errand.listed) answer = {.result = RemoteResult::kDone, .page = std::move(errand.listed)};
  finish_(errand, answer);
}

std::string Dispatcher::Troubles(Time now) const {
  std::string text;
  for (const Uplink& uplink : uplinks_) {
    if (uplink.IsUsable(now)) continue;
    text += (text.empty() ? "At " : "; at ") + uplink.address() + ": " + uplink.WhyUnusable(now);
  }
  return text;
}

void Dispatcher::Describe(Time now, FleetSide& side) const {
  for (const Uplink& uplink : uplinks_) uplink.Describe(now, side.peers.emplace_back());
}

}  // namespace gpussl::fleet
