// The provider as one library context has loaded it.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "batching/calls/client/process.h"
#include "provider/core.h"
#include "provider/settings.h"

namespace gpussl {

// What a key needs of its instance. Keys share it, since they can outlive the instance.
struct Routing {
  explicit Routing(const Settings& settings)
      : offload(settings.offload), usable(settings.problems.empty()), gateway(settings.target) {}

  const Offload offload;
  const bool usable;
  Gateway gateway;
};

// An Instance is our provider context.
//
// All delegation goes to the default provider of the application's own library context, so digests,
// random numbers and errors are those that the application would have had without gpussl. It is
// found when first needed, because a configuration may activate it after us, and it is never
// activated for a configuration that leaves it out.
struct Instance {
  Instance(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls) : core(handle, upcalls) {}

  static Instance& From(void* provider_context) {
    return *static_cast<Instance*>(provider_context);
  }

  const Core core;
  Settings settings;
  std::shared_ptr<Routing> routing;
  std::string unusable;  // Why gpussl offers no algorithm to this program, or empty.
  std::atomic<void*> default_context = nullptr;  // Set before any algorithm is offered.
};

}  // namespace gpussl
