// The keys that the daemon holds, by name.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "batching/keys/followed_file.h"

namespace gpussl {

struct KeySources {
  // Without this, the default folder is followed whenever this user can open it.
  std::optional<std::string> folder;
  // systemd's folder of them. A credential hides the folder's key of the same name.
  std::optional<std::string> credentials;
};

// A Keyring reads a file when its key is first asked for, and from then on a thread follows it.
// Whatever keeps it from knowing a key's terms withdraws that key, and no other.
//
// Any thread may use a Keyring.
class Keyring {
 public:
  struct Found {
    std::shared_ptr<HeldKey> key;
    std::string why_not;  // If there is none. It is for the operator, and not for the caller.
  };

  // The constructor throws if a folder that was named cannot be used. `on_change` is called from
  // any thread, with no lock held, after the terms of some key have changed. `on_new_name` must
  // be quick, and is called when a key may have been added.
  Keyring(
      const KeySources& sources, std::string socket, std::function<void()> on_change,
      std::function<void()> on_new_name = [] {});
  Keyring(const Keyring&) = delete;
  Keyring& operator=(const Keyring&) = delete;
  // The destructor withdraws every key.
  ~Keyring();

  // Find goes by the file as it is now, and may wait for the disk. The name may be any bytes.
  [[nodiscard]] Found Find(const KeyTag& tag);
  // PathsOf says where a file of that name would be, whether or not there is one.
  [[nodiscard]] std::vector<std::string> PathsOf(std::string_view name) const;
  // Folders has the paths of those that it follows, in the order in which it looks for a name.
  [[nodiscard]] std::vector<std::string> Folders() const;
  // is_wanted says whether the operator has named a folder, or has put a key in one.
  [[nodiscard]] bool is_wanted() const { return is_wanted_; }
  // UsesInText has a line with the name and the count of each key that is in use.
  [[nodiscard]] std::string UsesInText() const;

 private:
  struct Source {
    std::string path;
    bool is_credentials = false;
    bool is_optional = false;
    std::optional<KeyFolder> folder;
    // The folder at the last look, and whether that was settled.
    std::optional<std::pair<FileStamp, bool>> last_look;
  };

  // These need `mutex_`.
  void FollowFolders();
  void FollowFolder(Source& source);
  void Enter(Source& source, KeyFolder folder);
  void FollowCredentials();
  // FollowFile returns null, and sets `why_not`, if no key of that name works.
  FollowedFile* FollowFile(const std::string& name, std::string& why_not);

  void Watch();
  void LookAtEveryFile();
  void TellOfChanges();

  const std::string socket_;
  const std::function<void()> on_change_, on_new_name_;
  // These two only hurry the thread, and the second may be absent.
  const Descriptor stop_;
  const Descriptor inotify_;
  std::atomic<bool> is_wanted_;
  std::atomic<bool> has_changes_ = false;
  std::atomic<bool> is_stopping_ = false;

  mutable std::mutex mutex_;
  std::vector<Source> sources_;  // Their number and their paths never change.
  std::set<std::string> hidden_;
  std::map<std::string, FollowedFile> files_;
  std::thread watcher_;
};

}  // namespace gpussl
