#include "batching/keys/key_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "batching/keys/key_tag.h"

namespace gpussl {
namespace {

constexpr std::string_view kSuffix = ".key";
constexpr off_t kLargestFile = 1 << 20;
// No key's name begins with a dot.
constexpr const char* kPartial = ".partial";
constexpr const char* kSocketLink = ".socket";

std::string FileOf(const std::string& name) { return name + std::string(kSuffix); }

}  // namespace

std::optional<KeyFolder> KeyFolder::Open(const std::string& path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder && errno == ENOENT) return std::nullopt;
  if (!folder) ThrowErrno("cannot open the keys' folder " + path);
  return KeyFolder(path, std::move(folder));
}

KeyFolder KeyFolder::OpenOrMake(const std::string& path, std::optional<uid_t> owner) {
  if (std::optional<KeyFolder> folder = Open(path)) return std::move(*folder);
  std::filesystem::path whole = std::filesystem::absolute(path).lexically_normal();
  if (!whole.has_filename()) whole = whole.parent_path();
  // Whatever this user's mask is, the owner must be able to reach the folder.
  const mode_t mask = umask(022);
  std::error_code shown_by_mkdir;
  std::filesystem::create_directories(whole.parent_path(), shown_by_mkdir);
  umask(mask);
  const bool made = mkdir(whole.c_str(), 0700) == 0;
  if (!made && errno != EEXIST) ThrowErrno("cannot make the keys' folder " + path);
  Descriptor folder(open(whole.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder || (made && owner && fchown(folder.get(), *owner, static_cast<gid_t>(-1)) != 0)) {
    ThrowErrno("cannot make the keys' folder " + path);
  }
  return {path, std::move(folder)};
}

std::string KeyFolder::PathOf(const std::string& name) const {
  return std::filesystem::path(path_) / FileOf(name);
}

struct stat KeyFolder::Status() const {
  struct stat status = {};
  if (fstat(folder_.get(), &status) != 0) ThrowErrno("cannot examine " + path_);
  return status;
}

std::string KeyFolder::WhyNotPrivate() const {
  return "the keys' folder " + path_ + " is open to other users; run chmod 700 on it";
}

void KeyFolder::MakePrivate() const {
  if (IsPrivate() || (std::filesystem::is_empty(path_) && fchmod(folder_.get(), 0700) == 0)) return;
  throw std::runtime_error(WhyNotPrivate());
}

std::vector<std::string> KeyFolder::Names() const {
  Descriptor again(openat(folder_.get(), ".", O_RDONLY | O_CLOEXEC));
  const OsslPtr<DIR, closedir> listing(again ? fdopendir(again.get()) : nullptr);
  if (!listing) ThrowErrno("cannot list " + path_);
  again.Release();
  std::vector<std::string> names;
  while (const dirent* const entry = readdir(listing.get())) {
    std::string_view name = entry->d_name;
    if (!name.ends_with(kSuffix)) continue;
    name.remove_suffix(kSuffix.size());
    if (IsKeyName(name)) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::optional<struct stat> KeyFolder::StatusOf(const std::string& name) const {
  struct stat status = {};
  if (fstatat(folder_.get(), FileOf(name).c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
    return status;
  if (errno != ENOENT) ThrowErrno("cannot examine " + PathOf(name));
  return std::nullopt;
}

StoredKey KeyFolder::Read(const std::string& name) const {
  const Descriptor file(
      openat(folder_.get(), FileOf(name).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status = {};
  try {
    if (!file && errno == ELOOP) throw std::invalid_argument("it is a symbolic link");
    if (!file && errno == EACCES) throw std::invalid_argument("this user may not read it");
    if (!file || fstat(file.get(), &status) != 0) ThrowErrno("cannot read " + PathOf(name));
    if (!S_ISREG(status.st_mode) || status.st_size > kLargestFile) {
      throw std::invalid_argument("gpussl key add did not write it");
    }
    WipedBytes bytes(status.st_size);
    if (read(file.get(), bytes.data(), bytes.size()) < 0) ThrowErrno("cannot read " + PathOf(name));
    StoredKey key = ParseStoredKey(bytes);
    std::ignore = key.Open();
    return key;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("cannot use " + PathOf(name) + ": " + error.what());
  }
}

void KeyFolder::Lock() const {
  if (flock(folder_.get(), LOCK_EX) != 0) ThrowErrno("cannot lock " + path_);
  unlinkat(folder_.get(), kPartial, 0);  // A command that was killed may have left it.
}

void KeyFolder::Write(const std::string& name, std::span<const uint8_t> file) const {
  const struct stat owner = Status();
  const Descriptor partial(
      openat(folder_.get(), kPartial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  bool good = partial && fchmod(partial.get(), 0600) == 0 &&
              fchown(partial.get(), owner.st_uid, static_cast<gid_t>(-1)) == 0;
  while (good && !file.empty()) {
    const ssize_t count = write(partial.get(), file.data(), file.size());
    good = count > 0;
    file = file.subspan(good ? count : 0);
  }
  if (good && fsync(partial.get()) == 0 &&
      renameat(folder_.get(), kPartial, folder_.get(), FileOf(name).c_str()) == 0 &&
      fsync(folder_.get()) == 0) {
    return;
  }
  const int cause = errno;
  unlinkat(folder_.get(), kPartial, 0);
  throw std::system_error(cause, std::generic_category(), "cannot write " + PathOf(name));
}

void KeyFolder::Remove(const std::string& name) const {
  if (unlinkat(folder_.get(), FileOf(name).c_str(), 0) != 0 || fsync(folder_.get()) != 0) {
    ThrowErrno("cannot remove " + PathOf(name));
  }
}

void KeyFolder::NoteSocket(const std::string& socket) const noexcept {
  unlinkat(folder_.get(), kSocketLink, 0);
  std::ignore = symlinkat(socket.c_str(), folder_.get(), kSocketLink);
}

std::optional<std::string> KeyFolder::NotedSocket() const {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(folder_.get(), kSocketLink, target.data(), target.size());
  return size > 0 ? std::optional(std::string(target.data(), size)) : std::nullopt;
}

}  // namespace gpussl
