#include "batching/commands/cli/key/users.h"

#include <pwd.h>

#include <algorithm>
#include <map>
#include <optional>

#include "batching/calls/daemon/admission.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {
namespace {

// It returns nothing for a user of another host. A directory's users may have an @ in their names.
std::optional<uid_t> LocalUser(const std::string& who) {
  if (const passwd* const entry = getpwnam(who.c_str())) return entry->pw_uid;
  if (IsRemoteUser(who)) return std::nullopt;
  if (who.find('@') != std::string::npos) throw std::invalid_argument(kRemoteUserRule);
  const std::optional<uint32_t> number = ParseNumber(who);
  if (!number || *number == static_cast<uid_t>(-1)) {
    throw std::invalid_argument("there is no such user");
  }
  return number;
}

template <typename T>
bool AddOnce(std::vector<T>& list, const T& item) {
  if (std::ranges::count(list, item) != 0) return false;
  list.push_back(item);
  return true;
}

// Thousands of keys have the same few users, and a look-up may cross the network.
const std::string& NameOf(uid_t uid) {
  static std::map<uid_t, std::string> names;
  const auto [entry, is_new] = names.try_emplace(uid);
  if (is_new) entry->second = UserName(uid);
  return entry->second;
}

}  // namespace

bool AddUser(KeyTerms& terms, const std::string& who) {
  const std::optional<uid_t> uid = LocalUser(who);
  return uid ? AddOnce(terms.users, *uid) : AddOnce(terms.remote_users, who);
}

bool DropUser(KeyTerms& terms, const std::string& who) {
  const std::optional<uid_t> uid = LocalUser(who);
  return std::erase(terms.remote_users, who) + (uid ? std::erase(terms.users, *uid) : 0) != 0;
}

// A directory that is down, or has deleted the user, makes that name look like a remote one.
void RequireNoNumberMayBe(const KeyTerms& terms, const std::string& who) {
  if (LocalUser(who)) return;
  for (const uid_t uid : terms.users) {
    if (getpwuid(uid) != nullptr) continue;
    throw std::runtime_error(who + " is not on the list, unless that is the user " +
                             std::to_string(uid) +
                             ", whose name this host does not know; if so, deny that number");
  }
}

std::vector<std::string> UsersOf(const KeyTerms& terms) {
  std::vector<std::string> users(terms.users.size());
  std::ranges::transform(terms.users, users.begin(), NameOf);
  users.insert(users.end(), terms.remote_users.begin(), terms.remote_users.end());
  return users;
}

std::string UsersInWords(const KeyTerms& terms, const char* separator) {
  KeyTerms others = terms;
  std::string text = std::erase(others.users, 0) != 0 ? "root(anywhere)" : "root";
  for (const std::string& user : UsersOf(others)) text += separator + user;
  return text;
}

}  // namespace gpussl::cli
