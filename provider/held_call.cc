#include "provider/held_call.h"

#include <openssl/err.h>
#include <openssl/proverr.h>

#include <algorithm>
#include <array>
#include <thread>

#include "batching/calls/client/held_call.h"
#include "batching/calls/client/nap.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

// The caller of a HeldCall. An ASYNC job pauses where a thread would wait.
struct ThreadOrJob {
  [[nodiscard]] std::optional<CpuReason> WhyUnrouted(const Scheme& scheme) const {
    return routing.WhyUnrouted(scheme);
  }
  [[nodiscard]] WaitingCall<SigningCall> Start(Offloader& offloader, Key& key,
                                               uint32_t variant) const {
    ASYNC_WAIT_CTX* const context = PausableContext();
    return WaitingCall<SigningCall>(context, offloader, routing.offload, key,
                                    /*in_job=*/context != nullptr, variant);
  }
  [[nodiscard]] static WaitingCall<RemoteCall> StartRemote(Offloader& offloader, Key& key,
                                                           Duration wait) {
    return WaitingCall<RemoteCall>(PausableContext(), offloader, key, wait);
  }
  [[nodiscard]] static bool IsJob() { return PausableContext() != nullptr; }
  void Rest() const {
    WaitingCall<Nap> nap(PausableContext(), routing.gateway.Get(), kBetweenTries);
    if (!nap.SubmitAndWait()) std::this_thread::sleep_for(kBetweenTries);
  }

  Routing& routing;
};

void RaiseError(const KeyTag& tag, int reason, const std::string& why) {
  const std::string_view name = tag.name();
  ERR_raise_data(ERR_LIB_PROV, reason, "gpussl cannot use the held key \"%.*s\": %s",
                 static_cast<int>(name.size()), name.data(), why.c_str());
}

}  // namespace

HeldHandle::~HeldHandle() { routing_.Forget(key_); }

std::optional<size_t> HeldHandle::Call(const Request& request, std::span<uint8_t> output) noexcept
    try {
  if (routing_.is_skipped) {
    RaiseError(tag_, PROV_R_NOT_SUPPORTED,
               "this program is named in skip_programs, so it may not connect to the daemon");
    return std::nullopt;
  }
  const HeldCall held = {routing_.gateway, key_, tag_, request, output};
  const HeldReply reply = held.Run(ThreadOrJob{routing_});
  if (reply.kind == HeldReply::Kind::kDone) return reply.size;
  RaiseError(tag_, PROV_R_NO_KEY_SET, reply.problem);
  return std::nullopt;
} catch (const std::exception&) {
  ERR_raise(ERR_LIB_PROV, ERR_R_MALLOC_FAILURE);
  return std::nullopt;
}

// OpenSSL tries an export before each signature, and its printf would take several microseconds.
void HeldHandle::RefuseExport() const {
  std::array<char, sizeof(KeyTag) + 1> name = {};
  std::ranges::copy(tag_.name(), name.begin());
  ERR_raise(ERR_LIB_PROV, PROV_R_NOT_A_PRIVATE_KEY);
  ERR_add_error_data(3, "only the gpussl daemon has the key \"", name.data(),
                     "\"; its public half can be exported");
}

}  // namespace gpussl
