// What is public about the keys in the daemon's folders, for those who ask for a list.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "batching/keys/file_stamp.h"
#include "batching/keys/key_folder.h"
#include "batching/keys/listing.h"
#include "batching/schemes/scheme.h"

namespace gpussl {

// A Catalog keeps no private key and makes no claim, since a listing grants nothing. It goes by the
// files as they are now, opens a key only for someone who may use it, and leaves out a file that it
// cannot use.
//
// Any thread may use a Catalog. Its methods may wait for the disk, and throw std::system_error if
// the daemon is short of something.
class Catalog {
 public:
  // A Filter takes a key's terms and its file, and says whether to list the key.
  using Filter = std::function<bool(const KeyTerms&, const FileStamp&)>;

  // A key hides those of the same name in later folders.
  explicit Catalog(std::vector<std::string> folders) : paths_(std::move(folders)) {}

  [[nodiscard]] const std::vector<std::string>& folders() const { return paths_; }
  // PageAfter begins with the first name after that one, which may be any bytes.
  [[nodiscard]] KeyPage PageAfter(std::string_view name, const Filter& filter);
  [[nodiscard]] std::optional<ListedKey> Find(std::string_view name, const Filter& filter);

 private:
  struct Entry {
    FileStamp stamp;
    bool is_settled;
    KeyTerms terms;
    std::optional<ListedKey> key;  // Absent until someone may see it.
    int64_t first_grace_end = INT64_MAX;
  };

  [[nodiscard]] std::vector<KeyFolder> OpenFolders() const;
  // These need `mutex_`, and return null for a key that is not to be listed.
  const ListedKey* Look(const std::vector<KeyFolder>& folders, const std::string& name,
                        const Filter& filter);
  const ListedKey* Read(const KeyFolder& folder, const std::string& name, const Filter& filter);

  const std::vector<std::string> paths_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// RestrictedPublicInfo returns nothing unless the key has its scheme's `other_oid`. Unlike
// PrivateKey's, its SubjectPublicKeyInfo has any restrictions on the key's use. It throws
// std::invalid_argument.
[[nodiscard]] std::optional<std::string> RestrictedPublicInfo(const WipedBytes& pkcs8,
                                                              const Scheme& scheme);

}  // namespace gpussl
