// How a Link asks the daemon which keys this process may use.
#include <sys/mman.h>

#include <set>

#include "batching/calls/channel/remote.h"
#include "batching/calls/client/key_proofs.h"
#include "batching/calls/client/link.h"
#include "batching/keys/key_folder.h"
#include "batching/keys/listing.h"

namespace gpussl {
namespace {

using Kind = SessionMessage::Kind;

// A key's file may be replaced between its opening and the daemon's look.
constexpr int kMostProofs = 8;

// UnlistedNames returns those in the daemon's folders, as far as this process can see them.
std::set<std::string> UnlistedNames(const KeyPage& listed) {
  std::set<std::string> names;
  for (const std::string& path : listed.folders) {
    try {
      const std::optional<KeyFolder> folder = KeyFolder::Open(path);
      if (!folder) continue;
      for (std::string& name : folder->Names()) names.insert(std::move(name));
    } catch (const std::system_error&) {
      // Root in a container has no more keys than it is allowed by name.
    }
  }
  for (const ListedKey& key : listed.keys) names.erase(key.name);
  return names;
}

std::string PathsOf(const std::string& name, const std::vector<std::string>& folders) {
  std::string paths;
  for (const std::string& folder : folders) paths += folder + "/" + KeyFolder::FileOf(name) + '\0';
  return paths;
}

bool IsDone(const std::optional<Link::Answer>& answer) {
  return answer && answer->outcome == Outcome::kDone;
}

}  // namespace

std::optional<Link::Answer> Link::AskForPage(Kind kind, const std::string& name,
                                             std::span<const Descriptor> proofs, Duration patience,
                                             KeyPage& whole, std::string_view remote_user) {
  const bool is_remote = kind == Kind::kListRemoteKeys;
  const Time deadline =
      Clock::now() + (is_remote ? RemotePatience(patience) + kGraceOfARelay : patience);
  const std::lock_guard large_buffer(large_buffer_mutex_);
  const std::optional<uint32_t> index = lost_ ? std::nullopt : AwaitSlot(deadline);
  if (!index) return std::nullopt;
  const SlotPool::Lease lease(slots_, *index);
  Slot& slot = ends_.channel.slots[*index];
  slot.held_key = {};
  name.copy(slot.held_key.text, sizeof(slot.held_key.text));
  PutRemoteUser(slot, remote_user);
  slot.variant = static_cast<uint32_t>(patience / 1ms);
  slot.polling_on = 0;
  if (!AskMainThread({kind, *index}, proofs, deadline)) return std::nullopt;
  if (slot.outcome != Outcome::kDone) {
    return Answer{.outcome = slot.outcome, .cause = TextIn(*index), .is_remote = is_remote};
  }

  const std::span<const uint8_t> output =
      ends_.channel.DataOf(*index, std::min<size_t>(slot.output_length, kLargeBufferBytes));
  const std::string bytes(output.begin(), output.end());
  if (output.size() > kBufferBytes) {
    madvise(ends_.channel.large_buffer, kLargeBufferBytes, MADV_REMOVE);
  }
  KeyPage page = ParseKeyPage(bytes);
  std::ranges::move(page.keys, std::back_inserter(whole.keys));
  // Each page must lead further, or the listing would never end.
  whole.has_more = page.has_more && whole.keys.back().name > name;
  if (!page.folders.empty()) whole.folders = std::move(page.folders);
  return Answer{.outcome = Outcome::kDone};
}

std::optional<Link::Answer> Link::AskForPages(Kind kind, Duration patience, KeyPage& whole) {
  for (;;) {
    const std::string last = whole.keys.empty() ? "" : whole.keys.back().name;
    std::optional<Answer> answer = AskForPage(kind, last, {}, patience, whole);
    if (!IsDone(answer) || !whole.has_more) return answer;
  }
}

std::optional<Link::Answer> Link::ListHeldKeys(std::vector<ListedKey>& keys, Duration patience) {
  KeyPage whole;
  std::optional<Answer> answer = AskForPages(Kind::kListHeldKeys, patience, whole);
  if (!IsDone(answer)) return answer;

  for (const std::string& name : UnlistedNames(whole)) {
    int tries = 0;
    do {
      const std::vector<Descriptor> proofs =
          OpenProofs(PathsOf(name, whole.folders), ends_.line->owner);
      answer = proofs.empty() ? Answer{.outcome = Outcome::kDone}
                              : AskForPage(Kind::kListProvedKey, name, proofs, patience, whole);
    } while (++tries < kMostProofs && answer && answer->outcome == Outcome::kNotHeld);
    if (!IsDone(answer)) return answer;
  }
  if (has_relay()) {
    // This host's own keys outlast the gateways, and hide theirs of the same names.
    KeyPage remote;
    answer = AskForPages(Kind::kListRemoteKeys, patience, remote);
    if (!answer || (!IsDone(answer) && whole.keys.empty())) return answer;
    std::ranges::move(remote.keys, std::back_inserter(whole.keys));
  }
  keys = std::move(whole.keys);
  std::ranges::stable_sort(keys, {}, &ListedKey::name);
  keys.erase(std::ranges::unique(keys, {}, &ListedKey::name).begin(), keys.end());
  return Answer{.outcome = Outcome::kDone};
}

std::optional<Link::Answer> Link::ListForRemoteUser(std::string_view who, const std::string& after,
                                                    Duration patience, KeyPage& page) {
  return AskForPage(Kind::kListHeldKeys, after, {}, patience, page, who);
}

}  // namespace gpussl
