// The one token: the objects of the held keys that this process may use.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "batching/pkcs11/objects.h"

namespace gpussl::pkcs11 {

// Any thread may use a Token. Its methods throw Refusal.
class Token {
 public:
  explicit Token(bool may_start_threads)
      : daemon_(std::make_shared<DaemonAccess>(may_start_threads)) {}

  // WhyAbsent is empty if the token is in its slot.
  [[nodiscard]] std::string WhyAbsent() { return daemon_->WhyAbsent(); }
  // Search goes by the daemon's keys as they are now.
  [[nodiscard]] std::vector<CK_OBJECT_HANDLE> Search(std::span<const CK_ATTRIBUTE> wanted);
  // At returns null if there is no such object. It asks the daemon only about an unknown handle.
  [[nodiscard]] std::shared_ptr<const Object> At(CK_OBJECT_HANDLE handle);

 private:
  struct Entry {
    ListedKey listed;
    Objects objects;
    Objects replaced;  // Those of the keys that this one has replaced, for their grace.
  };
  using Entries = std::map<std::string, Entry>;

  [[nodiscard]] std::shared_ptr<const Object> Known(CK_OBJECT_HANDLE handle);
  void Refresh();
  [[nodiscard]] bool Has(const std::vector<ListedKey>& keys) const;
  [[nodiscard]] Entry EntryFor(ListedKey listed) const;

  const std::shared_ptr<DaemonAccess> daemon_;
  std::mutex refreshing_;  // It guards `fresh_until_`, and whoever changes what follows has both.
  Time fresh_until_;
  std::shared_mutex mutex_;
  Entries entries_;
  std::unordered_map<CK_OBJECT_HANDLE, std::shared_ptr<const Object>> by_handle_;
};

}  // namespace gpussl::pkcs11
