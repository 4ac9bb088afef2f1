// The folder of the keys that the daemon holds: a file NAME.key for each.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "batching/common/system/descriptor.h"
#include "batching/keys/stored_key.h"

namespace gpussl {

inline constexpr const char* kDefaultKeyFolder = "/var/lib/gpussl/keys";

// Root works here, in a folder that is another user's, so nothing follows a link inside it unless
// the folder is a volume. The methods throw std::runtime_error with the cause.
class KeyFolder {
 public:
  struct File {
    WipedBytes bytes;
    struct stat status;  // From before the bytes were read.
  };

  // Open returns nothing if the folder does not exist.
  static std::optional<KeyFolder> Open(const std::string& path);
  // OpenOrMake gives a new folder to `owner`, or else to this user.
  static KeyFolder OpenOrMake(const std::string& path, std::optional<uid_t> owner);
  static std::string FileOf(const std::string& name) { return name + ".key"; }

  [[nodiscard]] int fd() const { return folder_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string PathOf(const std::string& name) const;
  [[nodiscard]] struct stat Status() const;

  // A volume is a Secret as Kubernetes mounts it: root's links, through ..data, to root's files.
  // Only the pod sees it, whatever its mode is.
  [[nodiscard]] bool IsVolume() const;
  [[nodiscard]] bool IsPrivate() const { return (Status().st_mode & (S_IRWXG | S_IRWXO)) == 0; }
  [[nodiscard]] std::string WhyNotPrivate() const;
  // MakePrivate closes an empty folder to others, and refuses an open one that is in use, unless it
  // is a volume.
  void MakePrivate() const;

  // Entries are the names of all that lies in the folder, and Names those of its keys, sorted.
  [[nodiscard]] std::vector<std::string> Entries() const;
  [[nodiscard]] std::vector<std::string> Names() const;
  // StatusOf returns nothing if there is no such file. It needs no descriptor.
  [[nodiscard]] std::optional<struct stat> StatusOf(const std::string& name) const;
  [[nodiscard]] File ReadFile(const std::string& name) const;
  [[nodiscard]] StoredKey Parse(const std::string& name, const File& file) const;
  [[nodiscard]] StoredKey Read(const std::string& name) const {
    return Parse(name, ReadFile(name));
  }

  // A daemon leaves the path of its socket in the folder, if it may write there.
  void NoteSocket(const std::string& socket) const noexcept;
  [[nodiscard]] std::optional<std::string> NotedSocket() const;

 private:
  KeyFolder(std::string path, Descriptor folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  std::string path_;
  Descriptor folder_;
};

}  // namespace gpussl
