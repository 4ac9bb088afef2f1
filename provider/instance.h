// The provider as one library context has loaded it.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "provider/core.h"
#include "provider/routing.h"
#include "provider/settings.h"

namespace gpussl {

// An Instance is our provider context.
//
// All delegation goes to the default provider of the application's own library context, so digests,
// random numbers and errors are those that the application would have had without gpussl. It is
// found when first needed, because a configuration may activate it after us, and it is never
// activated for a configuration that leaves it out.
struct Instance : InOpenSslHeap {
  Instance(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* upcalls) : core(handle, upcalls) {}

  static Instance& From(void* provider_context) {
    return *static_cast<Instance*>(provider_context);
  }

  const Core core;
  Settings settings;
  Routing* routing = nullptr;
  std::vector<std::string> warnings;  // Of settings that have no effect here. gpussl works on.
  std::atomic<void*> default_context = nullptr;         // Set before any algorithm is offered.
  bool prefers_ecdsa = false, fails_self_test = false;  // See ecdsa_preference.h.
};

}  // namespace gpussl
