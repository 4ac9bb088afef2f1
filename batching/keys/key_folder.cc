#include "batching/keys/key_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "batching/common/system/ossl_ptr.h"
#include "batching/keys/key_tag.h"

namespace gpussl {
namespace {

// No key's name begins with a dot.
constexpr const char* kSocketLink = ".socket";
constexpr const char* kVolumeLink = "..data";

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
  if (fstat(fd(), &status) != 0) ThrowErrno("cannot examine " + path_);
  return status;
}

bool KeyFolder::IsVolume() const {
  const struct stat folder = Status();
  if (folder.st_uid != 0 && folder.st_uid != geteuid()) return false;
  if (struct stat link = {}; fstatat(fd(), kVolumeLink, &link, AT_SYMLINK_NOFOLLOW) == 0) {
    return S_ISLNK(link.st_mode) && link.st_uid == folder.st_uid;
  }
  // That of an optional Secret may be empty: a tmpfs that nobody here can write to.
  struct statvfs mount = {};
  return (folder.st_mode & S_ISVTX) != 0 && fstatvfs(fd(), &mount) == 0 &&
         (mount.f_flag & ST_RDONLY) != 0;
}

std::string KeyFolder::WhyNotPrivate() const {
  return "the keys' folder " + path_ + " is open to other users; run chmod 700 on it";
}

void KeyFolder::MakePrivate() const {
  if (IsPrivate() || IsVolume()) return;
  if (std::filesystem::is_empty(path_) && fchmod(fd(), 0700) == 0) return;
  throw std::runtime_error(WhyNotPrivate());
}

std::vector<std::string> KeyFolder::Entries() const {
  Descriptor again(openat(fd(), ".", O_RDONLY | O_CLOEXEC));
  const OsslPtr<DIR, closedir> listing(again ? fdopendir(again.get()) : nullptr);
  if (!listing) ThrowErrno("cannot list " + path_);
  again.Release();
  std::vector<std::string> entries;
  while (const dirent* const entry = readdir(listing.get())) entries.emplace_back(entry->d_name);
  return entries;
}

std::vector<std::string> KeyFolder::Names() const {
  std::vector<std::string> names;
  for (const std::string& entry : Entries()) {
    std::string name = entry.substr(0, entry.rfind('.'));
    if (IsKeyName(name) && FileOf(name) == entry) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

std::optional<struct stat> KeyFolder::StatusOf(const std::string& name) const {
  const std::string file = FileOf(name);
  struct stat status = {};
  int result = fstatat(fd(), file.c_str(), &status, AT_SYMLINK_NOFOLLOW);
  if (result == 0 && S_ISLNK(status.st_mode) && IsVolume()) {
    result = fstatat(fd(), file.c_str(), &status, 0);
  }
  if (result == 0) return status;
  if (errno != ENOENT) ThrowErrno("cannot examine " + PathOf(name));
  return std::nullopt;
}

KeyFolder::File KeyFolder::ReadFile(const std::string& name) const {
  const auto refusal = [&](const char* why) {
    return std::runtime_error("cannot use " + PathOf(name) + ": " + why);
  };
  const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (IsVolume() ? 0 : O_NOFOLLOW);
  const Descriptor file(openat(fd(), FileOf(name).c_str(), flags));
  if (!file && errno == ELOOP) throw refusal("it is a symbolic link");
  if (!file && errno == EACCES) throw refusal("this user may not read it");
  if (!file && errno == ENXIO) throw refusal("it is not a regular file");
  struct stat status = {};
  if (!file || fstat(file.get(), &status) != 0) ThrowErrno("cannot read " + PathOf(name));
  if (!S_ISREG(status.st_mode)) throw refusal("it is not a regular file");
  if (static_cast<size_t>(status.st_size) > kLargestStoredKey) throw refusal("it is over 4 MiB");
  WipedBytes bytes(status.st_size);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0) ThrowErrno("cannot read " + PathOf(name));
    if (count == 0) throw refusal("it is being written");
    done += count;
  }
  return {std::move(bytes), status};
}

StoredKey KeyFolder::Parse(const std::string& name, const File& file) const try {
  return ParseStoredKey(file.bytes);
} catch (const std::invalid_argument& error) {
  throw std::runtime_error("cannot use " + PathOf(name) + ": " + error.what());
}

void KeyFolder::NoteSocket(const std::string& socket) const noexcept {
  unlinkat(fd(), kSocketLink, 0);
  std::ignore = symlinkat(socket.c_str(), fd(), kSocketLink);
}

std::optional<std::string> KeyFolder::NotedSocket() const {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(fd(), kSocketLink, target.data(), target.size());
  return size > 0 ? std::optional(std::string(target.data(), size)) : std::nullopt;
}

}  // namespace gpussl
