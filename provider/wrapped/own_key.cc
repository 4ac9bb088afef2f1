#include "provider/wrapped/own_key.h"

#include <openssl/core_names.h>
#include <openssl/params.h>

#include <algorithm>
#include <bit>

#include "batching/calls/client/signing_call.h"
#include "batching/common/system/errors_hidden.h"
#include "cuda/base/wiped.h"
#include "provider/dispatch.h"
#include "provider/waiting.h"

namespace gpussl {
namespace {

// Hashing more than this twice would cost a call that stays on the CPU over 2% of its time.
constexpr size_t kMostHashedTwice = 8 << 10;
// Checking a key takes longer than a signature, which a key that is soon freed would not repay.
constexpr int kFirstUsesOnCpu = 8;

void CountUnrouted(const Scheme& scheme, CpuReason reason) {
  Process::Current().Record(
      nullptr, [&](Counters& counters) { counters[scheme.algorithm].RecordCpu(reason); });
}

}  // namespace

struct OwnKey::Routed : InOpenSslHeap {
  Routed(const KeyKind& kind, size_t its_secret_bytes)
      : key(kind), secret_bytes(its_secret_bytes) {}

  Key key;
  const size_t secret_bytes;
  std::atomic<bool> is_sound = false;  // It has been checked.
};

const Scheme* OwnKey::SchemeWithKernel() const {
  if (!is_known_) {
    scheme_ = FindScheme();
    is_known_ = true;
  }
  return scheme_;
}

const Scheme* OwnKey::FindScheme() const {
  if (stock_.has(stock_key_, OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 1) return nullptr;
  const ErrorsHidden hidden;
  char curve[64] = {};
  OSSL_PARAM request[] = {
      OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, curve, sizeof(curve) - 1), OSSL_PARAM_END};
  if (stock_.get_params(stock_key_, request) != 1) return nullptr;
  for (const Scheme& scheme : Schemes()) {
    if (scheme.has_kernel() && FirstName(stock_.names) == scheme.type &&
        (scheme.curve == nullptr || std::string_view(curve) == scheme.curve)) {
      return &scheme;
    }
  }
  return nullptr;
}

std::optional<CpuReason> OwnKey::WhyNeverSent() const {
  const bool is_cheap = SchemeWithKernel()->nominal_cost < kLeastWorthOffloading;
  return routing_.offload == Offload::kAuto && is_cheap ? CpuReason::kCpuQuicker
                                                        : routing_.why_never;
}

bool OwnKey::IsWorthHashing(size_t bytes) const {
  return routing_.offload == Offload::kAlways ||
         (bytes <= kMostHashedTwice && Process::Current().quiet_spell().is_over());
}

size_t OwnKey::ReadSecret(const Scheme& scheme, std::span<uint8_t> to) const {
  const bool is_scalar = scheme.curve != nullptr;
  if (is_scalar && to.empty()) return (scheme.bits + 7) / 8;
  const unsigned type = is_scalar ? OSSL_PARAM_UNSIGNED_INTEGER : OSSL_PARAM_OCTET_STRING;
  OSSL_PARAM request[] = {OSSL_PARAM_DEFN(OSSL_PKEY_PARAM_PRIV_KEY, type, to.data(), to.size()),
                          OSSL_PARAM_END};
  const ErrorsHidden hidden;
  std::ranges::fill(to, 0);
  if (stock_.get_params(stock_key_, request) != 1 || OSSL_PARAM_modified(request) != 1) {
    std::ranges::fill(to, 0);
    return 0;
  }
  if (is_scalar && std::endian::native == std::endian::little) std::ranges::reverse(to);
  return request[0].return_size;
}

OwnKey::Routed& OwnKey::AsRouted(const Scheme& scheme) const {
  Routed* known = routed_;
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<Routed>(UsualKind(scheme), ReadSecret(scheme, {}));
  return routed_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

// OpenSSL signs with a key that it would not find sound, so such a key stays with OpenSSL.
bool OwnKey::IsSound(Routed& routed) const {
  if (routed.is_sound) return true;
  const ErrorsHidden hidden;
  const bool has_public_half = stock_.has(stock_key_, OSSL_KEYMGMT_SELECT_PUBLIC_KEY) == 1;
  const int halves =
      has_public_half ? OSSL_KEYMGMT_SELECT_KEYPAIR : OSSL_KEYMGMT_SELECT_PRIVATE_KEY;
  if (routed.secret_bytes == 0 ||
      stock_.validate(stock_key_, halves, OSSL_KEYMGMT_VALIDATE_QUICK_CHECK) != 1) {
    routed.key.KeepOffDevices(CpuReason::kKeyInvalid);
    return false;
  }
  routed.is_sound = true;
  return true;
}

int OwnKey::Sign(const std::function<bool(const Sender&)>& on_device,
                 const std::function<int()>& on_cpu) const {
  const Scheme& scheme = *SchemeWithKernel();
  try {
    std::optional<CpuReason> reason = WhyNeverSent();
    if (!reason) reason = routing_.WhyUnrouted(scheme);
    const bool is_new = routing_.offload == Offload::kAuto && uses_ < kFirstUsesOnCpu;
    if (is_new) ++uses_;
    if (!reason && (is_new || !on_device)) reason = CpuReason::kCpuQuicker;
    if (reason) {
      CountUnrouted(scheme, *reason);
    } else {
      Routed& routed = AsRouted(scheme);
      ASYNC_WAIT_CTX* const context = PausableContext();
      WaitingCall<SigningCall> call(context, routing_.gateway.Get(), routing_.offload, routed.key,
                                    /*in_job=*/context != nullptr);
      const auto send = [&](const Request& request,
                            std::span<uint8_t> output) -> std::optional<size_t> {
        if (request.variant >= scheme.kernel_variants) {
          call->Decline(CpuReason::kNoKernel);
          return std::nullopt;
        }
        const DeviceKey source = {routed.secret_bytes,
                                  [&](std::span<uint8_t> to) { ReadSecret(scheme, to); }};
        if (!call.SubmitAndWait(source, request)) return std::nullopt;
        const Link::Answer answer = call->Collect(output);
        return answer.failure ? std::nullopt : std::optional(answer.size);
      };
      if (call->for_device() && !IsSound(routed)) call->Decline(CpuReason::kKeyInvalid);
      if (call->for_device() && on_device(std::cref(send))) return 1;
      if (call->for_device()) call->Decline(CpuReason::kBadInput);
      return call->RunOnCpu(on_cpu);
    }
  } catch (const std::exception&) {
    // The process is short of memory.
  }
  return on_cpu();
}

void OwnKey::Forget() noexcept {
  is_known_ = false;
  uses_ = 0;
  const std::unique_ptr<Routed> routed(routed_.exchange(nullptr));
  if (routed) routing_.Forget(routed->key);
}

}  // namespace gpussl
