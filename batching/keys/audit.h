// The file that has a line of JSON for each use of a held key, and for each refusal.
#pragma once

#include <sys/types.h>

#include <mutex>
#include <string>
#include <string_view>

#include "batching/common/system/descriptor.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/request.h"

namespace gpussl {

// A process that asks for a key. The kernel vouches for `uid` and `pid`, and a gateway for a
// user of another host, who has neither.
struct KeyUser {
  // InWords is for the log. It leaves out the pid, so that a server's workers count as repeats.
  [[nodiscard]] std::string InWords() const {
    return is_remote() ? remote : program + " (uid " + std::to_string(uid) + ")";
  }
  [[nodiscard]] bool is_remote() const { return !remote.empty(); }

  uid_t uid = 0;
  pid_t pid = 0;  // Zero for a process outside the daemon's pid namespace.
  std::string program;
  std::string remote;  // USER@HOST.
};

// The lines of one write, which share their time.
class AuditLines {
 public:
  // SubjectOf returns the part that all lines about one user and one key share.
  [[nodiscard]] static std::string SubjectOf(const KeyTag& key, const KeyUser& user);

  void AddUse(std::string_view subject, const Request& request);
  // `request` is null if it is the key's loading that was refused. The line stands for `count` of
  // that user's refusals.
  void AddRefusal(std::string_view subject, const Request* request, std::string_view why,
                  uint64_t count = 1);

  [[nodiscard]] std::string_view text() const { return text_; }
  void Clear() { text_.clear(); }

 private:
  void Begin(std::string_view subject, const Request* request);

  std::string text_;
  std::string beginning_;  // Up to the subject.
};

// Any thread may use an Audit.
class Audit {
 public:
  // The constructor throws if the file cannot be opened.
  explicit Audit(const std::string& path);

  // Reopen follows a rotation. If it fails, it logs that, and the lines go on into the old file.
  void Reopen();
  // Write returns true once Linux has all the lines. If not, it logs why, and leaves none of them
  // in a regular file.
  [[nodiscard]] bool Write(const AuditLines& lines);

 private:
  [[nodiscard]] Descriptor Open() const;
  // These two throw std::system_error.
  void Append(std::string_view text);
  void WriteAll(std::string_view text);

  const std::string path_;
  std::mutex mutex_;
  Descriptor file_;
  bool ends_in_a_line_ = false;  // A write was cut short, and could not be undone.
  bool is_failing_ = false;
};

}  // namespace gpussl
