// Why an operation ran on the CPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gpussl {

// The order is part of the channel's format: add at the end.
enum class CpuReason : uint8_t {
  kNever,
  kBadSetting,
  kLowLoad,
  kCpuQuicker,
  kMeasuring,
  kStarting,
  kNoDevice,
  kForked,
  kOverflow,
  kNoDescriptor,
  kDeadline,
  kStalled,
  kDeviceError,
  kFailedCheck,
  kKeySize,
  kKeyPrimes,
  kKeyExponent,
  kKeyInvalid,
  kKeyLimit,
  kBadInput,
  kPadding,
  kNoDaemon,
  kClientLimit,
  kDaemonVersion,
  kSmallInput,
  kOtherDigest,
  kTlsRecord,
  kShared,
  kSandbox,
  kSkipped,
  kNotAdmitted,
  kKeyChanged,
  kNoKernel,
  kRemoteCpu,
};

struct CpuReasonText {
  std::string_view name;  // As in the JSON counters.
  std::string_view meaning;
};

inline constexpr auto kCpuReasons = std::to_array<CpuReasonText>({
    {"never", "offload is set to never"},
    {"bad_setting", "a setting is wrong; run gpussl check"},
    {"low_load", "the work costs under a tenth of a core"},
    {"cpu_quicker", "the CPU answers sooner at this load"},
    {"measuring", "the CPU's cost was being measured"},
    {"starting", "the device was starting"},
    {"no_device", "neither a daemon nor this process has a GPU that works; run gpussl check"},
    {"forked", "a related process holds the GPU; run gpussl serve"},
    {"overflow", "the limit on requests in flight was reached"},
    {"no_descriptor", "no file descriptor was free for an ASYNC job"},
    {"deadline", "the device did not answer in time"},
    {"stalled", "an overdue request had not come back"},
    {"device_error", "the device failed"},
    {"failed_check", "the device's result failed its check"},
    {"key_size", "the modulus or a prime is outside the kernels' sizes"},
    {"key_primes", "the key does not have exactly two primes"},
    {"key_exponent", "the public exponent is 2^32 or more"},
    {"key_invalid", "the key's numbers do not fit each other"},
    {"key_limit", "the limit on keys was reached"},
    {"bad_input", "the input or the call was invalid, and OpenSSL answered"},
    {"padding", "this OpenSSL treats the padding in a way that gpussl does not know"},
    {"no_daemon", "the daemon has stopped or does not answer"},
    {"client_limit", "the daemon's limit on clients was reached"},
    {"daemon_version", "the daemon speaks another version of the channel"},
    {"small_input", "the update was under 1 KiB"},
    {"other_digest", "the HMAC was not plain HMAC-SHA1"},
    {"tls_record", "OpenSSL must check this kind of TLS record itself, in constant time"},
    {"shared", "the CPU took a share of a large payload"},
    {"sandbox",
     "the program has libseccomp loaded, so it may have forbidden gpussl's system calls"},
    {"skipped", "the program is named in skip_programs"},
    {"not_admitted", "the daemon does not admit this user; run gpussl status"},
    {"key_changed", "the held key had just been added again"},
    {"no_kernel", "the GPU has no kernel for this kind of key"},
    {"remote_cpu", "a gateway's host used its CPU; run gpussl status there"},
});
static_assert(kCpuReasons.size() == static_cast<size_t>(CpuReason::kRemoteCpu) + 1);

}  // namespace gpussl
