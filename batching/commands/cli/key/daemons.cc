#include "batching/commands/cli/key/daemons.h"

#include <sstream>
#include <thread>

#include "batching/commands/cli/commands.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl::cli {
namespace {

constexpr uint32_t kLastVersionWithoutClaims = 3;  // Of the channel.
constexpr Duration kPatience = 10s;

bool IsNobodyThere(int error) {
  return error == ENOENT || error == ENOTDIR || error == ECONNREFUSED;
}

std::optional<std::string> DoubtAbout(const std::string& socket) {
  const Descriptor daemon = ConnectTo(socket);
  if (!daemon && IsNobodyThere(errno)) return std::nullopt;
  const std::string which = "the daemon at " + Printable(socket);
  if (!daemon) return which + " cannot be reached: " + std::generic_category().message(errno);
  Welcome welcome = {.magic = 0};
  if (SendMessage(daemon.get(), Hello{.purpose = Hello::Purpose::kStatusJson}) &&
      AwaitReadable(daemon.get(), kPatience)) {
    ReceiveMessage(daemon.get(), welcome);
  }
  if (welcome.magic != kMagic) return which + " does not answer; restart it";
  if (welcome.version > kLastVersionWithoutClaims) return std::nullopt;
  return which + " is of gpussl 0.2.0, and cannot follow this command; restart it";
}

}  // namespace

std::optional<std::string> DoubtAboutDaemon(const KeyFolder& folder,
                                            const std::optional<std::string>& socket) {
  for (const std::optional<std::string>& path : {folder.NotedSocket(), socket}) {
    if (!path || IsFolderClaimed(folder, *path)) continue;
    std::optional<std::string> doubt = DoubtAbout(*path);
    if (doubt && path == socket) return doubt;
    if (doubt) return *doubt + " (if it has other keys, delete " + folder.path() + "/.socket)";
  }
  return std::nullopt;
}

std::optional<std::string> AwaitDaemons(const KeyFolder& folder, const Editions& editions) {
  const Time deadline = Clock::now() + kPatience;
  for (const auto& [name, edition] : editions) {
    while (IsOtherEditionClaimed(folder, name, edition)) {
      if (Clock::now() > deadline) {
        return "a daemon has not let go of " + name +
               "; it is stopped or hung, and may sign until it follows or is killed";
      }
      std::this_thread::sleep_for(2ms);
    }
  }
  for (const auto& [name, edition] : editions) {
    if (IsClaimedAsHidden(folder, name)) {
      return "a daemon takes " + name +
             " from a credential, and signs with that until it is restarted without it";
    }
  }
  return std::nullopt;
}

std::optional<std::map<std::string, uint64_t>> FetchUses(const KeyFolder& folder,
                                                         const std::optional<std::string>& socket) {
  const std::string path = socket.value_or(folder.NotedSocket().value_or(DefaultSocket()));
  if (!socket && !IsFolderClaimed(folder, path)) return std::nullopt;
  std::istringstream lines;
  try {
    lines.str(FetchStatus(path, Hello::Purpose::kKeyUses));
  } catch (const std::runtime_error& error) {
    Say(error.what());
    return std::nullopt;
  }
  std::map<std::string, uint64_t> uses;
  std::string name;
  for (uint64_t count = 0; lines >> name >> count;) uses[name] = count;
  return uses;
}

}  // namespace gpussl::cli
