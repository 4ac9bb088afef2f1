// How a Link asks the daemon which keys this process may use.
#include <sys/mman.h>

#include <set>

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

}  // namespace

std::optional<Outcome> Link::AskForPage(Kind kind, const std::string& name,
                                        std::span<const Descriptor> proofs, Duration patience,
                                        KeyPage& whole) {
  const Time deadline = Clock::now() + patience;
  const std::lock_guard large_buffer(large_buffer_mutex_);
  const std::optional<uint32_t> index = lost_ ? std::nullopt : AwaitSlot(deadline);
  if (!index) return std::nullopt;
  const SlotPool::Lease lease(slots_, *index);
  Slot& slot = ends_.channel.slots[*index];
  slot.held_key = {};
  name.copy(slot.held_key.text, sizeof(slot.held_key.text));
  if (!AskMainThread({kind, *index}, proofs, deadline)) return std::nullopt;
  if (slot.outcome != Outcome::kDone) return slot.outcome;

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
  return Outcome::kDone;
}

std::optional<Link::Answer> Link::ListHeldKeys(std::vector<ListedKey>& keys, Duration patience) {
  const auto answer = [](std::optional<Outcome> outcome) {
    return outcome ? std::optional(Answer{.outcome = *outcome}) : std::nullopt;
  };
  KeyPage whole;
  do {
    const std::string last = whole.keys.empty() ? "" : whole.keys.back().name;
    const std::optional<Outcome> outcome =
        AskForPage(Kind::kListHeldKeys, last, {}, patience, whole);
    if (outcome != Outcome::kDone) return answer(outcome);
  } while (whole.has_more);

  for (const std::string& name : UnlistedNames(whole)) {
    std::optional<Outcome> outcome = Outcome::kNotHeld;
    for (int tries = 0; tries < kMostProofs && outcome == Outcome::kNotHeld; ++tries) {
      const std::vector<Descriptor> proofs =
          OpenProofs(PathsOf(name, whole.folders), ends_.line->owner);
      outcome = proofs.empty() ? Outcome::kDone
                               : AskForPage(Kind::kListProvedKey, name, proofs, patience, whole);
    }
    if (outcome != Outcome::kDone) return answer(outcome);
  }
  keys = std::move(whole.keys);
  std::ranges::sort(keys, {}, &ListedKey::name);
  return answer(Outcome::kDone);
}

}  // namespace gpussl
