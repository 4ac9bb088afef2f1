// Asks the user database on other threads, since it may be slow, and the daemon must not be.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "batching/calls/daemon/bell.h"

namespace gpussl {

struct UserQuery {
  uid_t uid;
  struct stat socket_file;
};

struct UserLookup {
  std::atomic<bool> is_done = false;  // The rest is written before it.
  bool would_admit = false;
  std::string name, remedy;
};

// UserLookups belong to the daemon's main thread.
class UserLookups {
 public:
  // Start returns null if it must be asked again later. Those who ask the same share a lookup.
  [[nodiscard]] std::shared_ptr<const UserLookup> Start(const UserQuery& query);
  // The bell rings when one is done.
  [[nodiscard]] const Bell& bell() const { return bell_; }

 private:
  Bell bell_;
  std::map<std::tuple<uid_t, gid_t, mode_t>, std::shared_ptr<const UserLookup>> running_;
};

}  // namespace gpussl
