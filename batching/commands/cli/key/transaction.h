// A change to several files that happens whole or not at all.
#pragma once

#include <signal.h>
#include <sys/types.h>

#include <list>
#include <span>
#include <string>
#include <vector>

#include "batching/common/system/outlet.h"
#include "batching/keys/key_folder.h"

namespace gpussl::cli {

// Every file is written beside its place, and is on the disk, before the first is renamed. So a
// full disk changes nothing, and a kill leaves each file whole, old or new. Unless Keep is called,
// the destructor puts everything back. Signals that would end the command wait meanwhile.
//
// The methods throw std::runtime_error with the cause.
class Transaction {
 public:
  Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // RemoveLeftovers deletes what a command that was killed left in a folder, which must be locked.
  static void RemoveLeftovers(const KeyFolder& folder);

  // The folder must be locked, and outlive this object.
  void PutKey(const KeyFolder& folder, const std::string& name, const StoredKey& key);
  // PutPublicFile follows links, and keeps the owner and mode of a file that it replaces. A path
  // that names a descriptor is written last.
  void PutPublicFile(const std::string& path, std::string_view text);

  // Commit renames the keys first, so that no reference ever names a key that is not there.
  void Commit();
  void Keep();

 private:
  struct File {
    int folder;  // The paths below are relative to it.
    std::string target, fresh, backup;
    std::string in_words;
    bool has_backup = false;
    bool is_in_place = false;
  };
  struct Access {
    uid_t owner;
    gid_t group;
    mode_t mode;
  };

  static File Beside(int folder, const std::string& target, const std::string& in_words);
  static void Stage(File& file, std::string_view bytes, Access access);
  static void Rename(std::span<File> files);
  void Finish(const File& file) const;

  sigset_t mask_before_ = {};
  std::vector<File> keys_, public_files_;
  std::list<std::pair<Outlet, std::string>> outlets_;
  bool is_kept_ = false;
};

}  // namespace gpussl::cli
