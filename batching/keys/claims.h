// How daemons tell commands which keys they are using.
//
// A daemon holds a read lock on one byte of the folder for each key's file that it acts on. The
// name chooses a range of bytes, and the file's content a byte of that range. A command that has
// changed a file waits until no other byte of the range is locked. That needs no socket and no
// further descriptor, covers any number of daemons, and ends when a daemon dies.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "batching/keys/key_folder.h"

namespace gpussl {

// An Edition stands for the bytes of a key or of its file, and reveals nothing of them.
struct Edition {
  static Edition Of(std::span<const uint8_t> file);
  bool operator==(const Edition&) const = default;

  std::array<uint8_t, 32> digest;
};

// An open folder. A gateway makes its claims on the one that has its identity.
struct ClaimedFolder {
  ClaimedFolder(int its_fd, std::string_view its_path) : fd(its_fd), path(its_path) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  ClaimedFolder(const KeyFolder& keys) : fd(keys.fd()), path(keys.path()) {}

  int fd;
  std::string_view path;
};

// The daemon's side. Its claims last as long as the folder is open.

// ClaimEveryEdition comes before the file is read, so that no change can slip in between. It
// throws std::system_error.
void ClaimEveryEdition(ClaimedFolder folder, std::string_view name);
// KeepClaim gives up every other edition, once nothing signs under their terms.
void KeepClaim(ClaimedFolder folder, std::string_view name, const std::optional<Edition>& kept);
// ClaimHidden says that this daemon takes the name from a credential, and not from the folder.
void ClaimHidden(ClaimedFolder folder, std::string_view name, bool is_hidden);
// ClaimFolder says that the daemon at `socket` follows the folder, and makes claims.
void ClaimFolder(ClaimedFolder folder, std::string_view socket);

// The command's side. These throw std::system_error.

[[nodiscard]] bool IsOtherEditionClaimed(ClaimedFolder folder, std::string_view name,
                                         const std::optional<Edition>& current);
[[nodiscard]] bool IsClaimedAsHidden(ClaimedFolder folder, std::string_view name);
// Without `socket`, it asks about any daemon.
[[nodiscard]] bool IsFolderClaimed(ClaimedFolder folder,
                                   std::optional<std::string_view> socket = std::nullopt);

}  // namespace gpussl
