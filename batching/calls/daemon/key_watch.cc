#include "batching/calls/daemon/key_watch.h"

#include <filesystem>

#include "batching/common/system/event_log.h"
#include "batching/keys/claims.h"

namespace gpussl {
namespace {

// A file system's clock is coarse, so a folder that has just changed may change again unmarked.
constexpr Duration kSettlingTime = 2s;

bool IsSameFolder(const std::string& one, const std::string& other) {
  std::error_code absent;
  return std::filesystem::equivalent(one, other, absent);
}

}  // namespace

KeyWatch::KeyWatch(const KeySources& sources, std::string socket, Keyring& keyring)
    : socket_(std::move(socket)), keyring_(keyring), is_wanted_(sources.folder) {
  const std::string folder = sources.folder.value_or(kDefaultKeyFolder);
  // Credentials never change, so they come first: a key that is in use is never hidden later.
  if (sources.credentials) sources_.push_back({*sources.credentials, /*is_credentials=*/true});
  if (!sources.credentials || !IsSameFolder(folder, *sources.credentials)) {
    if (sources.folder) KeyFolder::OpenOrMake(folder, std::nullopt).MakePrivate();
    sources_.push_back({.path = folder, .is_optional = !sources.folder});
  }
  Look(/*thorough=*/true);
}

KeyWatch::Stamp KeyWatch::StampOf(const struct stat& status) {
  return {status.st_ino, 1s * status.st_ctim.tv_sec + Duration(status.st_ctim.tv_nsec)};
}

bool KeyWatch::Look(bool thorough) {
  bool changed = false;
  for (Source& source : sources_) {
    try {
      changed |= Scan(source, thorough);
    } catch (const std::exception& error) {
      // The keys stay as they were: this may be a shortage that passes.
      LogEvent("keys' folder", error.what());
    }
  }
  if (!changed) return false;

  Keyring::Keys keys;
  for (const Source& source : sources_) {
    for (const auto& [name, file] : source.files) {
      if (file.key && !keys.emplace(name, file.key).second) {
        LogEvent("key's file", "the key " + name + " in " + source.path +
                                   " is hidden by the credential of that name");
      }
    }
  }
  is_wanted_ = is_wanted_ || !keys.empty();
  LogEvent("keys", "holding " + std::to_string(keys.size()) + " key(s)");
  return keyring_.Replace(std::move(keys));
}

bool KeyWatch::Scan(Source& source, bool thorough) const {
  const bool is_anothers = source.is_optional && access(source.path.c_str(), R_OK | X_OK) != 0;
  const std::optional<KeyFolder> folder = is_anothers ? std::nullopt : KeyFolder::Open(source.path);
  if (!folder) {
    source.settled.reset();
    source.noted = 0;
    return !std::exchange(source.files, {}).empty();
  }
  const Stamp stamp = StampOf(folder->Status());
  if (!thorough && stamp == source.settled) return false;
  if (!source.is_credentials) {
    if (!folder->IsPrivate()) LogEvent("keys' folder", folder->WhyNotPrivate());
    // Root may run a second daemon for a trial, which must not take the folder's commands.
    const bool is_ours = !source.is_optional || folder->Status().st_uid == geteuid();
    if (is_ours && std::exchange(source.noted, stamp.inode) != stamp.inode) {
      folder->NoteSocket(socket_);
      if ((source.claimed = KeyFolder::Open(source.path))) ClaimFolder(*source.claimed, socket_);
    }
  }

  std::map<std::string, File> files;
  bool changed = false;
  for (const std::string& name : folder->Names()) {
    const std::optional<struct stat> status = folder->StatusOf(name);
    if (!status) continue;
    const auto known = source.files.find(name);
    const File* const before = known != source.files.end() ? &known->second : nullptr;
    const bool is_same = before != nullptr && before->stamp == StampOf(*status);
    files[name] = is_same ? *before
                          : Load(*folder, name, StampOf(*status),
                                 before != nullptr ? before->key.get() : nullptr);
    changed |= !is_same;
  }
  changed |= files.size() != source.files.size();
  source.files = std::move(files);
  const bool is_old = std::chrono::abs(ReadClock(CLOCK_REALTIME) - stamp.changed) > kSettlingTime;
  source.settled = is_old ? std::optional(stamp) : std::nullopt;
  return changed;
}

KeyWatch::File KeyWatch::Load(const KeyFolder& folder, const std::string& name, Stamp stamp,
                              const HeldKey* before) try {
  const StoredKey key = folder.Read(name);
  return {stamp,
          std::make_shared<HeldKey>(name, StoredRsa{key.terms.users, key.current.pkcs8}, before)};
} catch (const std::exception& error) {
  LogEvent("key's file", error.what());
  return {stamp};
}

}  // namespace gpussl
