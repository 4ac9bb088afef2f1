// Files, read and replaced whole. These functions throw std::system_error.
#pragma once

#include <string>
#include <string_view>

#include "batching/common/system/outlet.h"

namespace gpussl {

enum class Writer { kNotAwaited, kAwaited };  // Of a pipe.

// ReadFile refuses a file of more than `most` bytes.
std::string ReadFile(const std::string& path, size_t most, Writer writer = Writer::kNotAwaited);

// Unlike realpath, FollowLinks also follows a link to a file that does not exist yet.
std::string FollowLinks(const std::string& path);

// A Replacement is written beside a file, and then takes its place in one step or vanishes. It
// follows a symbolic link. If the path names a descriptor, the whole is written to that instead.
class Replacement {
 public:
  struct Manner {
    bool nameless;      // It has no path before Commit, so that even a kill leaves nothing.
    bool keeps_access;  // It gets the mode and owner of the file that it replaces, if there is one.
    bool is_secret;     // It is then closed to other users, whatever that file was.
  };

  // `mode` is for a file that does not get another's.
  Replacement(const std::string& path, mode_t mode,
              Manner manner = {.nameless = false, .keeps_access = true});
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  [[nodiscard]] const std::string& temporary_path() const { return temporary_; }
  // VanishOnSignals covers SIGINT, SIGTERM and SIGHUP, for up to two files of a program.
  void VanishOnSignals() const;
  void Write(std::string_view bytes) const;
  // Prepare does the part of Commit that a full disk can fail, for files that belong together.
  void Prepare();
  void Commit();

 private:
  void CreateNamed();
  void GiveAccess(uid_t owner, gid_t group, mode_t mode);
  void GiveName();

  std::string target_, temporary_;  // The second is empty while the file has no name.
  Descriptor file_;
  std::optional<Outlet> outlet_;  // With one, the file is in memory.
};

}  // namespace gpussl
