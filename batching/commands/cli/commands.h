// The subcommands of `gpussl`. Each returns its exit status, or throws with a message for the user.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "batching/calls/channel/messages.h"

namespace gpussl::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// `arguments` starts with the subcommand's name.
using Arguments = std::span<char*>;

int Check(Arguments arguments);
int Disable(Arguments arguments);
int Enable(Arguments arguments);
int Estimate(Arguments arguments);
int ManageFleet(Arguments arguments);
int ManageKeys(Arguments arguments);
int Serve(Arguments arguments);
int ServeGateway(Arguments arguments);
int ShowStatus(Arguments arguments);
int SignOrDecrypt(Arguments arguments);
int Tune(Arguments arguments);

// CheckProcess is `gpussl check --pid`.
int CheckProcess(pid_t pid, const std::string& socket, bool require_device);

// TypesToGenerate lists what `gpussl key generate --type` takes.
std::string TypesToGenerate();

// DefaultSocket honours GPUSSL_SOCKET, as providers do.
std::string DefaultSocket();
// DefaultTuningFile honours GPUSSL_TUNING.
std::string DefaultTuningFile();
// FetchStatus asks the daemon, and throws if it cannot.
std::string FetchStatus(const std::string& socket, Hello::Purpose form);

}  // namespace gpussl::cli
