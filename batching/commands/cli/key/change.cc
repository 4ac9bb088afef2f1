#include "batching/commands/cli/key/change.h"

#include <iostream>

#include "batching/commands/cli/key/facts.h"
#include "batching/common/system/outlet.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {

Change::Change(const Place& place, KeyFolder folder, std::string action)
    : folder_(std::move(folder)),
      log_(folder_, std::move(action)),
      doubt_about_daemon_(DoubtAboutDaemon(folder_, place.socket)) {
  if (folder_.IsVolume()) {
    throw std::runtime_error(folder_.path() + " is a Secret's volume; change the Secret itself");
  }
  Transaction::RemoveLeftovers(folder_);
}

void Change::Put(const std::string& name, StoredKey key, Rights rights) {
  if (rights == Rights::kMayShrink) awaited_[name] = Edition::Of(FormatStoredKey(key));
  log_.Add(name, [&](JsonWriter& json) { DescribeKey(key, json); });
  keys_.emplace_back(name, std::move(key));
}

void Change::PutReference(std::string path, std::string text) {
  references_.emplace_back(std::move(path), std::move(text));
}

void Change::Store(const std::string& report) {
  Transaction transaction;
  for (const auto& [name, key] : keys_) transaction.PutKey(folder_, name, key);
  for (const auto& [path, text] : references_) transaction.PutPublicFile(path, text);
  log_.Write();
  try {
    transaction.Commit();
    // A reference may have gone to standard output.
    const bool is_output_taken = references_.size() == 1 && NamesDescriptor(references_[0].first);
    WriteAll(is_output_taken ? STDERR_FILENO : STDOUT_FILENO, report, "standard output");
  } catch (const std::exception&) {
    log_.TakeBack();  // A signal may be waiting for the transaction's end.
    throw;
  }
  log_.Keep();
  transaction.Keep();
}

int Change::Commit(const std::string& report) {
  // Such a daemon would drop a key whose file it cannot read, and the key's site with it.
  if (doubt_about_daemon_) throw std::runtime_error(*doubt_about_daemon_);
  Store(report);
  for (const auto& [name, key] : keys_) {
    if (!awaited_.contains(name) && IsClaimedAsHidden(folder_, name)) {
      Say("a daemon takes " + name + " from a credential, which hides this one");
    }
  }
  return Confirm();
}

void Change::Delete(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (unlinkat(folder_.fd(), KeyFolder::FileOf(name).c_str(), 0) != 0) {
      ThrowErrno("cannot remove " + folder_.PathOf(name));
    }
    log_.Keep();
    awaited_[name] = std::nullopt;
  }
  if (fsync(folder_.fd()) != 0) ThrowErrno("the removal may not be on the disk");
}

int Change::Remove(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    log_.Add(name, [&](JsonWriter& json) {
      try {
        DescribeVersion(folder_.Read(name).current, json);
      } catch (const std::runtime_error& error) {
        json.Add("error", error.what());
      }
    });
  }
  try {
    log_.Write();
  } catch (const std::runtime_error&) {
    // The removal may make room.
  }
  try {
    Delete(names);
  } catch (const std::system_error& error) {
    if (awaited_.empty()) throw;
    Say(std::string(error.what()) + "; see gpussl key list for what remains");
    return kExitUnconfirmed;
  }
  std::cout << "Removed " << InWords(names) << "." << std::endl;
  try {
    log_.Write();
    log_.Keep();
  } catch (const std::runtime_error& error) {
    Say(std::string("the removal is not logged: ") + error.what());
  }
  return Confirm();
}

int Change::Confirm() const {
  std::optional<std::string> doubt = doubt_about_daemon_;
  try {
    if (!doubt) doubt = AwaitDaemons(folder_, awaited_);
  } catch (const std::runtime_error& error) {
    doubt = error.what();
  }
  if (!doubt) return 0;
  Say("the change is stored, but not confirmed: " + *doubt);
  return kExitUnconfirmed;
}

}  // namespace gpussl::cli
