// Who may use a socket, by the user database.
#pragma once

#include <sys/stat.h>

#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// WouldAdmit returns whether a file with that owner, group and mode would let a socket's peer
// connect, if the peer had all its user's groups as well as those that it has now.
[[nodiscard]] bool WouldAdmit(const struct stat& file, const Descriptor& socket);

// UserName returns a number for a user who has no name.
[[nodiscard]] std::string UserName(uid_t uid);
// HowToAdmit returns the command that lets a user into a socket's group, or says what else to do.
[[nodiscard]] std::string HowToAdmit(uid_t uid, gid_t group);

}  // namespace gpussl
