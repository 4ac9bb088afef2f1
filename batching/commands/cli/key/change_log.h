// The folder's changes.log: a line of JSON for each change to a key or to its users.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "batching/common/stats/json_writer.h"
#include "batching/keys/key_folder.h"

namespace gpussl::cli {

// The lines reach the disk before the change does, so that a kill leaves no change unrecorded.
// Unless Keep is called, the destructor takes them back.
class ChangeLog {
 public:
  // The constructor locks the folder, which keeps other commands out for as long as it is open.
  ChangeLog(const KeyFolder& folder, std::string action);
  ChangeLog(const ChangeLog&) = delete;
  ChangeLog& operator=(const ChangeLog&) = delete;
  ~ChangeLog();

  // A line has the time, the action, the key and who is acting, and then what `details` adds.
  void Add(const std::string& name, const std::function<void(JsonWriter&)>& details);
  // Write throws std::runtime_error with the cause, and may then be tried again.
  void Write();
  void Keep() { size_before_.reset(); }
  void TakeBack();

 private:
  void Open();

  const KeyFolder& folder_;
  const std::string action_;
  const std::string user_;
  const std::optional<uid_t> login_uid_;
  std::string lines_;
  Descriptor file_;
  std::optional<off_t> size_before_;
};

}  // namespace gpussl::cli
