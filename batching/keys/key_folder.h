// The folder of the keys that the daemon holds: a file NAME.key for each.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batching/common/system/descriptor.h"
#include "batching/keys/stored_key.h"

namespace gpussl {

inline constexpr const char* kDefaultKeyFolder = "/var/lib/gpussl/keys";

// Root writes here, in a folder that is another user's, so nothing follows a link inside it. The
// methods throw with the cause.
class KeyFolder {
 public:
  // Open returns nothing if the folder does not exist.
  static std::optional<KeyFolder> Open(const std::string& path);
  // OpenOrMake gives a new folder to `owner`, or else to this user.
  static KeyFolder OpenOrMake(const std::string& path, std::optional<uid_t> owner);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string PathOf(const std::string& name) const;
  [[nodiscard]] struct stat Status() const;
  [[nodiscard]] bool IsPrivate() const { return (Status().st_mode & (S_IRWXG | S_IRWXO)) == 0; }
  [[nodiscard]] std::string WhyNotPrivate() const;
  // MakePrivate closes an empty folder to others, and refuses an open one that is in use.
  void MakePrivate() const;

  // Names are sorted.
  [[nodiscard]] std::vector<std::string> Names() const;
  [[nodiscard]] std::optional<struct stat> StatusOf(const std::string& name) const;
  // Read throws std::invalid_argument if the file itself is at fault.
  [[nodiscard]] StoredKey Read(const std::string& name) const;

  // Lock comes before a change, and keeps other changes out for as long as this object lasts.
  void Lock() const;
  // These two take effect in one step, and are on the disk when they return.
  void Write(const std::string& name, std::span<const uint8_t> file) const;
  void Remove(const std::string& name) const;

  // The daemon leaves the path of its socket in the folder, if it may write there.
  void NoteSocket(const std::string& socket) const noexcept;
  [[nodiscard]] std::optional<std::string> NotedSocket() const;

 private:
  KeyFolder(std::string path, Descriptor folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  std::string path_;
  Descriptor folder_;
};

}  // namespace gpussl
