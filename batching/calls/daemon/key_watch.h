// Keeps a Keyring as its folders are.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "batching/calls/held/keyring.h"
#include "batching/keys/key_folder.h"

namespace gpussl {

struct KeySources {
  // Without this, the default folder is followed whenever this user can open it.
  std::optional<std::string> folder;
  std::optional<std::string> credentials;  // systemd's folder of them.
};

// A KeyWatch belongs to the daemon's main thread.
class KeyWatch {
 public:
  // The constructor throws if a folder that was named cannot be used. It notes `socket` there.
  KeyWatch(const KeySources& sources, std::string socket, Keyring& keyring);

  // Look returns whether it withdrew a key. Unless it is `thorough`, it sees only files that have
  // come, gone or been replaced.
  bool Look(bool thorough);
  // is_wanted says whether the operator has named a folder, or put a key in one.
  [[nodiscard]] bool is_wanted() const { return is_wanted_; }

 private:
  // What changes when a file or a folder does.
  struct Stamp {
    ino_t inode = 0;
    Duration changed = {};

    bool operator==(const Stamp&) const = default;
  };
  struct File {
    Stamp stamp;
    std::shared_ptr<HeldKey> key;  // Null if the file is of no use.
  };
  struct Source {
    std::string path;
    bool is_credentials = false;
    bool is_optional = false;
    ino_t noted = 0;  // The folder that has been told of the socket.
    std::optional<KeyFolder> claimed;
    std::optional<Stamp> settled;
    std::map<std::string, File> files;
  };

  static Stamp StampOf(const struct stat& status);
  // Scan returns whether the files have changed.
  bool Scan(Source& source, bool thorough) const;
  static File Load(const KeyFolder& folder, const std::string& name, Stamp stamp,
                   const HeldKey* before);

  const std::string socket_;
  Keyring& keyring_;
  std::vector<Source> sources_;
  bool is_wanted_;
};

}  // namespace gpussl
