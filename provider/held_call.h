// How the provider uses a key that the daemon holds, whatever its scheme.
#pragma once

#include <optional>
#include <span>

#include "batching/keys/key_tag.h"
#include "batching/schemes/key.h"
#include "batching/schemes/request.h"
#include "provider/routing.h"

namespace gpussl {

// All that a program has of a held key's private half. Any thread may use it, in any forked worker.
class HeldHandle : public InOpenSslHeap {
 public:
  HeldHandle(Routing& routing, const KeyTag& tag, const Scheme& scheme)
      : routing_(routing), tag_(tag), key_(UsualKind(scheme), /*is_held=*/true) {}
  HeldHandle(const HeldHandle&) = delete;
  HeldHandle& operator=(const HeldHandle&) = delete;
  ~HeldHandle();  // No call may be using it.

  [[nodiscard]] const KeyTag& tag() const { return tag_; }
  [[nodiscard]] const Scheme& scheme() const { return key_.scheme(); }

  // Call has the daemon do the request, and returns the output's length, or nothing with an error
  // raised. `output` has room for all of it, and may be the input. An ASYNC job may pause.
  [[nodiscard]] std::optional<size_t> Call(const Request& request,
                                           std::span<uint8_t> output) noexcept;

  // RefuseExport raises the error for a program that asks for the private half.
  void RefuseExport() const;

 private:
  Routing& routing_;
  const KeyTag tag_;
  Key key_;
};

}  // namespace gpussl
