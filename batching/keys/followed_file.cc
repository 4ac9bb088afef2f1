#include "batching/keys/followed_file.h"

#include <algorithm>

#include "batching/common/system/event_log.h"

namespace gpussl {

FollowedFile::~FollowedFile() {
  for (const Working& each : keys_) each.key->Withdraw();
  KeepClaim(folder_, name_, std::nullopt);
  WipeStack();
}

bool FollowedFile::Follow(const struct stat& status) {
  const bool looks_same = stamp_ == FileStamp::Of(status);
  if (looks_same && is_settled_) return false;
  bool changed = false;
  ClaimEveryEdition(folder_, name_);
  try {
    changed = Read();
  } catch (const std::system_error&) {
    // A shortage of descriptors is no reason to doubt the file.
    if (!looks_same) throw;
  }
  KeepClaim(folder_, name_, edition_);
  WipeStack();
  return changed;
}

bool FollowedFile::Read() {
  const Duration now = ReadClock(CLOCK_REALTIME);
  const KeyFolder::File file = folder_.ReadFile(name_);
  const FileStamp stamp = FileStamp::Of(file.status);
  const Edition edition = Edition::Of(file.bytes);
  const bool changed = stamp != stamp_ || edition != edition_;
  if (changed) Adopt(folder_.Parse(name_, file), file.status);
  if (edition_ && edition != edition_) LogEvent("keys", folder_.PathOf(name_) + " has changed");
  stamp_ = stamp;
  edition_ = edition;
  is_settled_ = stamp.IsSettledAt(now);
  return changed;
}

// A key that stays in the file stays the same object, so that calls under way are not disturbed.
void FollowedFile::Adopt(const StoredKey& stored, const struct stat& status) {
  std::vector<Working> keys;
  const auto add = [&](const WipedBytes& pkcs8, std::optional<int64_t> until) {
    const Edition digest = Edition::Of(pkcs8);
    if (std::ranges::count(keys, digest, &Working::pkcs8) != 0) return;
    const auto known = std::ranges::find(keys_, digest, &Working::pkcs8);
    keys.push_back(
        {known != keys_.end() ? known->key : std::make_shared<HeldKey>(name_, pkcs8, uses_), digest,
         until});
  };
  add(*stored.current.pkcs8, std::nullopt);
  for (const StoredKey::Version& version : stored.replaced) {
    if (version.IsInGrace()) add(*version.pkcs8, version.works_until);
  }
  keys_.swap(keys);
  for (const Working& old : keys) {
    if (std::ranges::count(keys_, old.key, &Working::key) == 0) old.key->Withdraw();
  }
  for (const Working& each : keys_) each.key->SetTerms(stored.terms, status);
}

bool FollowedFile::EndGraces() {
  const auto ends = [this](const Working& each) {
    if (!each.until || std::time(nullptr) < *each.until) return false;
    each.key->Withdraw();
    LogEvent("keys", "the grace of a replaced key of " + name_ + " has ended");
    return true;
  };
  return std::erase_if(keys_, ends) != 0;
}

std::shared_ptr<HeldKey> FollowedFile::KeyWith(const Fingerprint& fingerprint) const {
  std::shared_ptr<HeldKey> unopened;
  for (const Working& each : keys_) {
    if (!each.key->can_be_opened()) {
      if (!unopened) unopened = each.key;
    } else if (each.key->tag().fingerprint == fingerprint) {
      return each.key;
    }
  }
  return unopened;
}

}  // namespace gpussl
