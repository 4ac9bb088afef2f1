// What keys and contexts need of the settings.
#pragma once

#include <optional>

#include "batching/calls/client/process.h"
#include "provider/settings.h"

namespace gpussl {

// A Routing is made when the provider is loaded and is never freed, so any key or context may point
// to it, in any forked worker. Equal settings share one.
class Routing {
 public:
  static Routing& For(const Settings& settings);

  // WhyUnrouted returns nothing for a call that may go to a device. It makes no system call.
  [[nodiscard]] std::optional<CpuReason> WhyUnrouted(const Scheme& scheme) const;
  // Forget drops a key from every device. No call may be using it.
  void Forget(const Key& key) noexcept;

  // why_never is set if the CPU does everything, and `offload` is then kNever.
  const std::optional<CpuReason> why_never;
  const Offload offload;
  const bool is_skipped;  // The program may not connect to the daemon, even for a held key.
  Gateway gateway;

 private:
  Routing(const Settings& settings, Routing* next);

  Routing* next_;
};

}  // namespace gpussl
