#include "batching/calls/daemon/admission.h"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <optional>
#include <vector>

#include "batching/common/system/namespaces.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {
namespace {

constexpr size_t kEntryBytes = 1 << 20;  // A group's entry lists all its members.

struct User {
  std::string name;
  gid_t group;
};

std::optional<User> FindUser(uid_t uid) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kEntryBytes);
  passwd entry = {};
  passwd* found = nullptr;
  getpwuid_r(uid, &entry, buffer.get(), kEntryBytes, &found);
  if (found == nullptr) return std::nullopt;
  return User{entry.pw_name, entry.pw_gid};
}

std::string GroupName(gid_t gid) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kEntryBytes);
  group entry = {};
  group* found = nullptr;
  getgrgid_r(gid, &entry, buffer.get(), kEntryBytes, &found);
  return found != nullptr ? entry.gr_name : std::to_string(gid);
}

bool HasGroup(const Descriptor& socket, gid_t group) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  auto bytes = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) != 0) bytes = 0;
  groups.resize(bytes / sizeof(gid_t));
  return PeerOf(socket).gid == group || std::ranges::count(groups, group) != 0;
}

bool IsMember(uid_t uid, gid_t group) {
  const std::optional<User> user = FindUser(uid);
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  return user && getgrouplist(user->name.c_str(), user->group, groups.data(), &count) >= 0 &&
         std::ranges::count(std::span(groups).first(count), group) != 0;
}

// Names go to the operator's terminal, and from there to a shell.
std::string ForTheShell(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char c) { return c < ' ' || c == '\'' || c == '\x7f'; }, '?');
  const bool plain = std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  });
  return plain ? name : "'" + name + "'";
}

}  // namespace

std::optional<bool> WouldAdmit(const struct stat& file, const Descriptor& socket) {
  const uid_t uid = PeerOf(socket).uid;
  const auto may = [&file](mode_t write) { return (file.st_mode & write) != 0; };
  if (uid == 0) return true;
  if (MayBeAnyone(uid)) return may(S_IWOTH);
  if (uid == file.st_uid) return may(S_IWUSR);
  if (may(S_IWGRP) == may(S_IWOTH) || HasGroup(socket, file.st_gid)) return may(S_IWGRP);
  return std::nullopt;
}

bool WouldAdmitUser(const struct stat& file, uid_t uid) {
  return (file.st_mode & (IsMember(uid, file.st_gid) ? S_IWGRP : S_IWOTH)) != 0;
}

std::string UserName(uid_t uid) {
  const std::optional<User> user = FindUser(uid);
  return user ? ForTheShell(user->name) : std::to_string(uid);
}

std::string HowToAdmit(uid_t uid, gid_t group) {
  if (MayBeAnyone(uid)) return "mount the socket's folder where they can open it";
  if (group == 0) return "start gpussl serve with --group, and add the user to that group";
  const std::string name = ForTheShell(GroupName(group));
  if (!FindUser(uid)) return "give its processes the group " + name;
  return "usermod -aG " + name + " " + UserName(uid);
}

}  // namespace gpussl
