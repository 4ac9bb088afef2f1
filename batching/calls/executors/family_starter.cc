#include "batching/calls/executors/family_starter.h"

#include "batching/common/system/event_log.h"
#include "batching/common/system/threads.h"

namespace gpussl {

FamilyStarter::~FamilyStarter() {
  for (Attempt& attempt : attempts_) {
    if (attempt.thread.joinable()) attempt.thread.join();
  }
}

void FamilyStarter::Start(int family, Time now) {
  Attempt& attempt = attempts_.at(family);
  if (attempt.thread.joinable() || (attempt.has_failed && !attempt.backoff.IsDue(now))) return;
  ++shared_.families_starting;
  try {
    attempt.thread =
        StartThread("gpussl-start", [this, family, &attempt] { Open(family, attempt); });
  } catch (const std::exception&) {
    --shared_.families_starting;
    attempt.has_failed = true;
    shared_.SetFamilyState(family, DeviceState::kUnavailable);
  }
}

void FamilyStarter::Open(int family, Attempt& attempt) noexcept {
  try {
    attempt.kernel = OpenKernel(family, processors_, DeviceUse::kCalls);
  } catch (const std::exception& error) {
    LogEvent("device", std::string("a family of kernels did not start: ") + error.what());
  }
  attempt.is_over = true;
  has_news_ = true;
  --shared_.families_starting;
  shared_.Wake();
}

void FamilyStarter::Collect(SigningKernels& kernels) {
  has_news_ = false;
  for (int family = 0; family < std::ssize(kernels); ++family) {
    Attempt& attempt = attempts_.at(family);
    if (!attempt.is_over.exchange(false)) continue;
    attempt.thread.join();
    attempt.has_failed = !attempt.kernel;
    if (attempt.has_failed) shared_.SetFamilyState(family, DeviceState::kUnavailable);
    kernels[family] = std::move(attempt.kernel);
  }
}

}  // namespace gpussl
