#include "batching/keys/keyring.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "batching/common/system/event_log.h"
#include "batching/common/system/threads.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

// Between two looks that inotify has not asked for, the thread rests a hundred times as long as
// the last one took, within these bounds.
constexpr int kRestPerLook = 100;
constexpr Duration kShortestRest = 250ms;
constexpr Duration kLongestRest = 2s;
constexpr uint32_t kEvents =
    IN_MOVE | IN_DELETE | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF | IN_ONLYDIR;

bool IsSameFolder(const std::string& one, const std::string& other) {
  std::error_code absent;
  return std::filesystem::equivalent(one, other, absent);
}

bool IsStillAtItsPath(const KeyFolder& folder) {
  const struct stat open = folder.Status();
  struct stat now = {};
  return stat(folder.path().c_str(), &now) == 0 && now.st_dev == open.st_dev &&
         now.st_ino == open.st_ino;
}

// A daemon that is started for a trial must not hide the one that was there first.
void NoteSocketUnlessTaken(const KeyFolder& folder, const std::string& socket) {
  const std::optional<std::string> noted = folder.NotedSocket();
  if (noted != socket && !(noted && ConnectTo(*noted))) folder.NoteSocket(socket);
}

}  // namespace

Keyring::Keyring(const KeySources& sources, std::string socket, std::function<void()> on_change,
                 std::function<void()> on_new_name)
    : socket_(std::move(socket)),
      on_change_(std::move(on_change)),
      on_new_name_(std::move(on_new_name)),
      stop_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "cannot make an eventfd"),
      inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)),
      is_wanted_(sources.folder.has_value()) {
  const std::string folder = std::filesystem::absolute(sources.folder.value_or(kDefaultKeyFolder));
  if (sources.credentials) {
    sources_.push_back({std::filesystem::absolute(*sources.credentials), /*is_credentials=*/true});
  }
  if (!sources.credentials || !IsSameFolder(folder, *sources.credentials)) {
    if (sources.folder) KeyFolder::OpenOrMake(folder, std::nullopt).MakePrivate();
    sources_.push_back({.path = folder, .is_optional = !sources.folder});
  }
  LookAtEveryFile();
  watcher_ = StartThread("gpussl-keys", [this] { Watch(); });
}

Keyring::~Keyring() {
  is_stopping_ = true;
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

Keyring::Found Keyring::Find(const KeyTag& tag) {
  if (!IsKeyName(tag.name())) return {nullptr, "no key can have that name"};
  Found found;
  {
    const std::lock_guard lock(mutex_);
    FollowFolders();
    if (const FollowedFile* const file = FollowFile(std::string(tag.name()), found.why_not)) {
      found.key = file->KeyWith(tag.fingerprint);
      if (!found.key) found.why_not = "the reference is to an earlier key of that name";
    }
  }
  TellOfChanges();
  return found;
}

std::vector<std::string> Keyring::PathsOf(std::string_view name) const {
  std::vector<std::string> paths;
  if (!IsKeyName(name)) return paths;
  for (const Source& source : sources_) {
    paths.push_back(std::filesystem::path(source.path) / KeyFolder::FileOf(std::string(name)));
  }
  return paths;
}

std::vector<std::string> Keyring::Folders() const {
  std::vector<std::string> paths;
  paths.reserve(sources_.size());
  for (const Source& source : sources_) paths.push_back(source.path);
  return paths;
}

std::string Keyring::UsesInText() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const auto& [name, file] : files_) {
    const uint64_t count = file.uses().on_device.get() + file.uses().on_cpu.get();
    text += name + " " + std::to_string(count) + "\n";
  }
  return text;
}

void Keyring::FollowFolders() {
  for (Source& source : sources_) {
    try {
      FollowFolder(source);
    } catch (const std::runtime_error& error) {
      LogEvent("keys' folder", error.what());
    }
  }
}

void Keyring::FollowFolder(Source& source) {
  if (source.folder && IsStillAtItsPath(*source.folder)) return;
  if (source.folder) {
    LogEvent("keys' folder", source.path + " is gone, and its keys are withdrawn");
    std::erase_if(files_,
                  [&](const auto& each) { return &each.second.folder() == &*source.folder; });
    has_changes_ = true;
    if (!source.is_credentials) hidden_.clear();
    source.folder.reset();
  }
  if (source.is_optional && access(source.path.c_str(), R_OK | X_OK) != 0) return;
  if (std::optional<KeyFolder> folder = KeyFolder::Open(source.path)) {
    Enter(source, std::move(*folder));
  }
}

void Keyring::Enter(Source& source, KeyFolder folder) {
  ClaimFolder(folder, socket_);
  if (inotify_) inotify_add_watch(inotify_.get(), source.path.c_str(), kEvents);
  if (!source.is_credentials && !folder.IsVolume()) {
    if (!folder.IsPrivate()) LogEvent("keys' folder", folder.WhyNotPrivate());
    if (!source.is_optional || folder.Status().st_uid == geteuid()) {
      NoteSocketUnlessTaken(folder, socket_);
    }
  }
  source.folder = std::move(folder);
}

// Commands must learn that a change to the folder does not reach these names.
void Keyring::FollowCredentials() {
  if (sources_.size() < 2 || !sources_[1].folder) return;
  const KeyFolder& folder = *sources_[1].folder;
  const std::vector<std::string> names =
      sources_[0].folder ? sources_[0].folder->Names() : std::vector<std::string>();
  for (const std::string& name : names) {
    if (!hidden_.insert(name).second) continue;
    ClaimHidden(folder, name, true);
    if (folder.StatusOf(name)) {
      LogEvent("key's file", folder.PathOf(name) + " is hidden by the credential of that name");
    }
  }
  std::erase_if(hidden_, [&](const std::string& name) {
    const auto file = files_.find(name);
    const bool is_in_use = file != files_.end() && &file->second.folder() != &folder;
    if (is_in_use || std::ranges::binary_search(names, name)) return false;
    ClaimHidden(folder, name, false);
    return true;
  });
}

FollowedFile* Keyring::FollowFile(const std::string& name, std::string& why_not) {
  auto known = files_.find(name);
  const bool was_in_use = known != files_.end();
  try {
    for (const Source& source : sources_) {
      const std::optional<struct stat> status =
          source.folder ? source.folder->StatusOf(name) : std::nullopt;
      if (!status) continue;
      if (was_in_use && &known->second.folder() != &*source.folder) files_.erase(known);
      FollowedFile& file = files_.try_emplace(name, *source.folder, name).first->second;
      const bool changed = file.Follow(*status);
      if (file.EndGraces() || (changed && was_in_use)) has_changes_ = true;
      return &file;
    }
    why_not = "there is no key of that name";
  } catch (const std::exception& error) {
    why_not = error.what();
  }
  files_.erase(name);
  if (was_in_use) {
    has_changes_ = true;
    LogEvent("keys", "the key " + name + " is withdrawn: " + why_not);
  }
  return nullptr;
}

// Find waits for one file at most.
void Keyring::LookAtEveryFile() {
  std::unique_lock lock(mutex_);
  FollowFolders();
  std::string name, why_not;
  for (auto next = files_.begin(); next != files_.end(); next = files_.upper_bound(name)) {
    name = next->first;
    FollowFile(name, why_not);
    lock.unlock();
    TellOfChanges();
    lock.lock();
  }
  try {
    FollowCredentials();
    for (Source& source : sources_) {
      if (!source.folder) continue;
      if (!is_wanted_ && !source.folder->Names().empty()) is_wanted_ = true;
      const FileStamp stamp = FileStamp::Of(source.folder->Status());
      const std::pair look = {stamp, stamp.IsSettledAt(ReadClock(CLOCK_REALTIME))};
      if (std::exchange(source.last_look, look) != look) on_new_name_();
    }
  } catch (const std::runtime_error& error) {
    LogEvent("keys' folder", error.what());
  }
}

void Keyring::TellOfChanges() {
  if (has_changes_.exchange(false)) on_change_();
}

void Keyring::Watch() {
  for (Duration rest = kShortestRest;;) {
    pollfd watched[] = {{stop_.get(), POLLIN}, {inotify_.get(), POLLIN}};
    const timespec limit = ToTimespec(rest);
    // It fails if the limit on descriptors is below their number.
    if (ppoll(watched, std::size(watched), &limit, nullptr) < 0) std::this_thread::sleep_for(rest);
    if (is_stopping_) return;
    std::array<char, 16 << 10> events;
    if (watched[1].revents != 0) std::ignore = read(inotify_.get(), events.data(), events.size());
    const Duration before = ThreadCpuTime();
    try {
      LookAtEveryFile();
      TellOfChanges();
    } catch (const std::exception& error) {
      LogEvent("resources", std::string("cannot follow the keys: ") + error.what());
    }
    rest = std::clamp(kRestPerLook * (ThreadCpuTime() - before), kShortestRest, kLongestRest);
  }
}

}  // namespace gpussl
