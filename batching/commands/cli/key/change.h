// One command's change to a folder: checked, logged, made whole or not at all, and confirmed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batching/commands/cli/key/change_log.h"
#include "batching/commands/cli/key/daemons.h"
#include "batching/commands/cli/key/place.h"
#include "batching/commands/cli/key/transaction.h"

namespace gpussl::cli {

// The exit status when a change is stored, but a daemon may still sign under the old terms.
inline constexpr int kExitUnconfirmed = 3;

// Other commands wait for as long as a Change lasts. The methods throw with the cause, and then
// nothing has changed.
class Change {
 public:
  enum class Rights { kKept, kMayShrink };

  Change(const Place& place, KeyFolder folder, std::string action);

  [[nodiscard]] const KeyFolder& folder() const { return folder_; }

  // Put and PutReference take effect in Commit.
  void Put(const std::string& name, StoredKey key, Rights rights);
  void PutReference(std::string path, std::string text);
  // Commit prints `report` as part of the change, and returns the exit status.
  [[nodiscard]] int Commit(const std::string& report);

  // Remove takes the place of all those. Neither a full disk nor an old daemon keeps it from
  // deleting.
  [[nodiscard]] int Remove(const std::vector<std::string>& names);

 private:
  void Store(const std::string& report);
  void Delete(const std::vector<std::string>& names);
  [[nodiscard]] int Confirm() const;

  const KeyFolder folder_;
  ChangeLog log_;
  const std::optional<std::string> doubt_about_daemon_;
  std::vector<std::pair<std::string, StoredKey>> keys_;
  std::vector<std::pair<std::string, std::string>> references_;
  Editions awaited_;
};

}  // namespace gpussl::cli
