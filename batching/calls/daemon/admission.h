// Who may use a socket.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// WouldAdmit returns whether a file with that owner, group and mode would let a socket's peer
// connect. It returns nothing if that depends on the user database: a server may have dropped some
// of its user's groups.
[[nodiscard]] std::optional<bool> WouldAdmit(const struct stat& file, const Descriptor& socket);

// These read the user database, which may be on another host and may never answer.
[[nodiscard]] bool WouldAdmitUser(const struct stat& file, uid_t uid);
// UserName returns a number for a user who has no name.
[[nodiscard]] std::string UserName(uid_t uid);
// HowToAdmit returns the command that lets a user into a socket's group, or says what else to do.
[[nodiscard]] std::string HowToAdmit(uid_t uid, gid_t group);

}  // namespace gpussl
