#include "batching/commands/cli/key/change_log.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <ctime>
#include <fstream>

#include "batching/calls/daemon/admission.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/common/system/outlet.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {
namespace {

constexpr const char* kLogFile = "changes.log";

// The kernel keeps this through su and sudo. A service has none.
std::optional<uid_t> LoginUid() {
  uid_t uid = 0;
  const bool is_known = static_cast<bool>(std::ifstream("/proc/self/loginuid") >> uid);
  return is_known && uid != static_cast<uid_t>(-1) ? std::optional(uid) : std::nullopt;
}

}  // namespace

ChangeLog::ChangeLog(const KeyFolder& folder, std::string action)
    : folder_(folder),
      action_(std::move(action)),
      user_(UserName(getuid())),
      login_uid_(LoginUid()) {
  if (flock(folder.fd(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno == EWOULDBLOCK) Say("waiting for another command that is changing " + folder.path());
  if (flock(folder.fd(), LOCK_EX) != 0) ThrowErrno("cannot lock " + folder.path());
}

ChangeLog::~ChangeLog() { TakeBack(); }

void ChangeLog::Add(const std::string& name, const std::function<void(JsonWriter&)>& details) {
  JsonWriter json;
  json.Add("time", InUtc(std::time(nullptr)));
  json.Add("action", action_);
  json.Add("key", name);
  json.Object("by", [&] {
    json.Add("user", user_);
    json.Add("uid", getuid());
    json.Add("pid", getpid());
    if (const char* const caller = std::getenv("SUDO_USER")) json.Add("sudo_user", caller);
    if (login_uid_) json.Add("login_uid", *login_uid_);
  });
  details(json);
  lines_ += json.Finish() + "\n";
}

// The folder's owner chooses what lies there, and must not lead root to another file.
void ChangeLog::Open() {
  const std::string path = folder_.path() + "/" + kLogFile;
  file_ =
      Descriptor(openat(folder_.fd(), kLogFile,
                        O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
  struct stat status = {};
  if (!file_ || fstat(file_.get(), &status) != 0) ThrowErrno("cannot write " + path);
  if (!S_ISREG(status.st_mode) || status.st_nlink != 1) {
    throw std::runtime_error(path + " is not a regular file with one name");
  }
  size_before_ = status.st_size;
  if (status.st_size == 0 &&
      fchown(file_.get(), folder_.Status().st_uid, static_cast<gid_t>(-1)) != 0) {
    ThrowErrno("cannot write " + path);
  }
}

void ChangeLog::Write() {
  if (lines_.empty()) return;
  const std::string path = folder_.path() + "/" + kLogFile;
  try {
    Open();
    WriteAll(file_.get(), lines_, path);
    if (fsync(file_.get()) != 0) ThrowErrno("cannot write " + path);
  } catch (const std::runtime_error&) {
    TakeBack();
    throw;
  }
  lines_.clear();
}

void ChangeLog::TakeBack() {
  if (size_before_ == 0) {
    unlinkat(folder_.fd(), kLogFile, 0);
  } else if (size_before_) {
    std::ignore = ftruncate(file_.get(), *size_before_);
  }
  size_before_.reset();
}

}  // namespace gpussl::cli
