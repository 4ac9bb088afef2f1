#include "batching/calls/daemon/user_lookups.h"

#include "batching/calls/daemon/admission.h"
#include "batching/common/system/threads.h"

namespace gpussl {
namespace {

constexpr size_t kMostAtOnce = 16;

void LookUp(const UserQuery& query, UserLookup& lookup) noexcept try {
  lookup.would_admit = WouldAdmitUser(query.socket_file, query.uid);
  lookup.name = UserName(query.uid);
  lookup.remedy = HowToAdmit(query.uid, query.socket_file.st_gid);
} catch (const std::exception&) {
  // Memory is short, and the client will ask again.
}

}  // namespace

std::shared_ptr<const UserLookup> UserLookups::Start(const UserQuery& query) {
  std::erase_if(running_, [](const auto& each) { return each.second->is_done.load(); });
  const std::tuple question = {query.uid, query.socket_file.st_gid, query.socket_file.st_mode};
  if (const auto found = running_.find(question); found != running_.end()) return found->second;
  if (running_.size() >= kMostAtOnce) return nullptr;

  const auto lookup = std::make_shared<UserLookup>();
  StartThread("gpussl-user", [query, lookup, bell = bell_] {
    LookUp(query, *lookup);
    lookup->is_done = true;
    bell.Ring();
  }).detach();
  return running_[question] = lookup;
}

}  // namespace gpussl
