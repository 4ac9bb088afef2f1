#include "batching/calls/daemon/fresh_start.h"

#include <linux/close_range.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cstring>
#include <vector>

#include "batching/common/devices/open.h"
#include "batching/common/system/environment.h"
#include "batching/common/system/files.h"

namespace gpussl {
namespace {

constexpr std::string_view kVariable = "GPUSSL_FRESH_STARTS=";
// The first pause leaves time for one try in this process.
constexpr Duration kFirstPause = 3s;
constexpr uint32_t kMostDoublings = 8;
constexpr Duration kLongHealth = 10min;
constexpr Duration kPatienceWithAStart = 30s;

}  // namespace

FreshStart::FreshStart()
    : count_(ParseNumber(FromEnvironment("fresh_starts").value_or("")).value_or(0)),
      expects_device_(count_ != 0),
      saw_driver_(CanSeeDriver()) {
  if (count_ != 0) prctl(PR_SET_NAME, program_invocation_short_name);  // Or it would be "exe".
}

bool FreshStart::IsDue(Time now, bool any_healthy, bool any_starting) {
  if (any_healthy != std::exchange(is_healthy_, any_healthy) || !since_) since_ = now;
  if (any_healthy && now - *since_ > kLongHealth) count_ = 0;
  expects_device_ = expects_device_ || any_healthy || (!saw_driver_ && CanSeeDriver());
  const Duration pause = kFirstPause * (1 << std::min(count_, kMostDoublings));
  return expects_device_ && !any_healthy &&
         now - *since_ >= pause + (any_starting ? kPatienceWithAStart : 0s);
}

// An upgrade may have replaced the file, and this process's clients speak its own release.
void FreshStart::Execute() const {
  std::string words = ReadFile("/proc/self/cmdline", 1 << 20);
  std::vector<char*> arguments;
  for (size_t at = 0; at < words.size(); at += strlen(&words[at]) + 1) {
    arguments.push_back(&words[at]);
  }
  arguments.push_back(nullptr);

  std::string count = std::string(kVariable) + std::to_string(count_ + 1);
  std::vector<char*> variables = {count.data()};
  for (char** each = environ; *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with(kVariable)) variables.push_back(*each);
  }
  variables.push_back(nullptr);

  // A descriptor that the driver had left open would keep the ruined context alive.
  syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC);
  execve("/proc/self/exe", arguments.data(), variables.data());
  ThrowErrno("cannot start again");
}

}  // namespace gpussl
