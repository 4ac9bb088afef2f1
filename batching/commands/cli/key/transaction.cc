#include "batching/commands/cli/key/transaction.h"

#include <fcntl.h>

#include <filesystem>
#include <set>

#include "batching/common/system/files.h"

namespace gpussl::cli {
namespace {

// No key's name begins with a dot, and servers that load a whole folder skip such files. The first
// is also the name that earlier releases used.
constexpr std::string_view kTemporary = ".partial";
constexpr int kEndingSignals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

void Flush(int folder, const std::string& path, const std::string& in_words) {
  const Descriptor file(openat(folder, path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  // A folder that may be written and not read cannot be flushed.
  if (file ? fsync(file.get()) != 0 : errno != EACCES) ThrowErrno("cannot write " + in_words);
}

std::string FolderOf(const std::string& path) {
  return (std::filesystem::path(path).parent_path() / ".").string();
}

bool IsInterrupted() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1;
}

}  // namespace

Transaction::Transaction() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int signal : kEndingSignals) sigaddset(&ending, signal);
  pthread_sigmask(SIG_BLOCK, &ending, &mask_before_);
}

Transaction::~Transaction() {
  for (const File& file : public_files_) Finish(file);
  for (const File& file : keys_) Finish(file);
  pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
}

void Transaction::Finish(const File& file) const {
  if (!file.is_in_place) {
    unlinkat(file.folder, file.fresh.c_str(), 0);
  } else if (!is_kept_ && file.has_backup) {
    renameat(file.folder, file.backup.c_str(), file.folder, file.target.c_str());
    return;
  } else if (!is_kept_) {
    unlinkat(file.folder, file.target.c_str(), 0);
  }
  if (file.has_backup) unlinkat(file.folder, file.backup.c_str(), 0);
}

void Transaction::RemoveLeftovers(const KeyFolder& folder) {
  for (const std::string& entry : folder.Entries()) {
    if (entry.starts_with(kTemporary)) unlinkat(folder.fd(), entry.c_str(), 0);
  }
}

// The names are the same each time, so that the next command clears up after one that was killed.
Transaction::File Transaction::Beside(int folder, const std::string& target,
                                      const std::string& in_words) {
  const std::filesystem::path path = target;
  const std::string stem =
      path.parent_path() / (std::string(kTemporary) + "-" + path.filename().string());
  return {folder, target, stem + ".new", stem + ".old", in_words};
}

void Transaction::Stage(File& file, std::string_view bytes, Access access) {
  if (IsInterrupted()) throw std::runtime_error("interrupted; nothing was changed");
  for (const std::string& path : {file.fresh, file.backup}) unlinkat(file.folder, path.c_str(), 0);
  const Descriptor fresh(
      openat(file.folder, file.fresh.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fresh || fchown(fresh.get(), access.owner, access.group) != 0 ||
      fchmod(fresh.get(), access.mode) != 0) {
    ThrowErrno("cannot write " + file.in_words);
  }
  WriteAll(fresh.get(), bytes, file.in_words);
  // The disk works on all the files at once, and Commit waits for them.
  sync_file_range(fresh.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  file.has_backup =
      linkat(file.folder, file.target.c_str(), file.folder, file.backup.c_str(), 0) == 0;
  if (!file.has_backup && errno != ENOENT) ThrowErrno("cannot keep a link to " + file.in_words);
}

void Transaction::PutKey(const KeyFolder& folder, const std::string& name, const StoredKey& key) {
  const WipedBytes bytes = FormatStoredKey(key);
  if (bytes.size() > kLargestStoredKey) {
    throw std::runtime_error(folder.PathOf(name) + " would be over 4 MiB; run gpussl key remove " +
                             name + " --replaced");
  }
  Stage(keys_.emplace_back(Beside(folder.fd(), KeyFolder::FileOf(name), folder.PathOf(name))),
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
        {folder.Status().st_uid, static_cast<gid_t>(-1), 0600});
}

void Transaction::PutPublicFile(const std::string& path, std::string_view text) {
  if (NamesDescriptor(path)) {
    outlets_.emplace_back(path, text);
    return;
  }
  const std::string target = FollowLinks(path);
  Access access = {static_cast<uid_t>(-1), static_cast<gid_t>(-1), 0644};
  if (struct stat old = {}; stat(target.c_str(), &old) == 0) {
    if (!S_ISREG(old.st_mode)) throw std::runtime_error(path + " is not a regular file");
    access = {old.st_uid, old.st_gid, old.st_mode & 0777};
  }
  Stage(public_files_.emplace_back(Beside(AT_FDCWD, target, path)), text, access);
}

void Transaction::Rename(std::span<File> files) {
  for (File& file : files) {
    if (renameat(file.folder, file.fresh.c_str(), file.folder, file.target.c_str()) != 0) {
      ThrowErrno("cannot write " + file.in_words);
    }
    file.is_in_place = true;
  }
  std::set<std::string> flushed;
  for (const File& file : files) {
    const std::string folder = FolderOf(file.target);
    if (flushed.insert(folder).second) Flush(file.folder, folder, file.in_words);
  }
}

void Transaction::Commit() {
  for (const File& file : keys_) Flush(file.folder, file.fresh, file.in_words);
  for (const File& file : public_files_) Flush(file.folder, file.fresh, file.in_words);
  if (IsInterrupted()) throw std::runtime_error("interrupted; nothing was changed");
  Rename(keys_);
  Rename(public_files_);
  for (auto& [outlet, text] : outlets_) outlet.Write(text);
}

void Transaction::Keep() {
  for (auto& [outlet, text] : outlets_) outlet.Commit();
  is_kept_ = true;
}

}  // namespace gpussl::cli
