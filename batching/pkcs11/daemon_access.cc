#include "batching/pkcs11/daemon_access.h"

#include <filesystem>
#include <thread>

#include "batching/calls/client/approach.h"
#include "batching/calls/client/held_call.h"
#include "batching/common/system/environment.h"

namespace gpussl::pkcs11 {
namespace {

using Kind = HeldReply::Kind;
using Text = std::string_view;

struct Settings {
  Offload offload = Offload::kAuto;
  Target target;
};

struct Setting {
  const char* variable;
  void (*parse)(Text, Settings&);
};

constexpr Text kPrefix = "GPUSSL_";
constexpr Setting kSettings[] = {
    {"GPUSSL_OFFLOAD", [](Text text, Settings& to) { to.offload = ParseOffload(text); }},
    {"GPUSSL_SOCKET", [](Text text, Settings& to) { to.target.socket = ParseSocketOrNone(text); }},
    {"GPUSSL_DAEMON_USER", [](Text text, Settings& to) { to.target.daemon_user = text; }},
    {"GPUSSL_DEADLINE_MS",
     [](Text text, Settings& to) { to.target.deadline = ParseMilliseconds(text); }},
    {"GPUSSL_KEY_WAIT_MS",
     [](Text text, Settings& to) { to.target.key_wait = ParseMilliseconds(text); }},
};

void Rest() { std::this_thread::sleep_for(kBetweenTries); }

// A daemon that is slow or was killed has its socket's file, unless a chroot hides that. One that
// was stopped has removed it, which changed its folder.
bool IsWorthWaitingFor(const Target& target, const HeldReply& away) {
  if (away.problem == WhyNotAdmitted(target)) return false;
  if (access(target.socket.c_str(), F_OK) == 0 || ApproachDaemon(target).socket) return true;
  std::error_code no_folder;
  const auto changed = std::filesystem::last_write_time(
      std::filesystem::path(target.socket).replace_filename("."), no_folder);
  return !no_folder && std::chrono::file_clock::now() - changed < target.key_wait;
}

CK_RV CodeOf(Outcome outcome, const Request& request) {
  const bool signs = request.operation == Operation::kSign;
  switch (outcome) {
    case Outcome::kRefused:
      return CKR_KEY_HANDLE_INVALID;
    case Outcome::kSignOnly:
      return signs ? CKR_FUNCTION_REJECTED : CKR_KEY_FUNCTION_NOT_PERMITTED;
    case Outcome::kBadInput:
      if (!signs) return CKR_ENCRYPTED_DATA_INVALID;
      // The daemon's OpenSSL may be too old for a variant.
      return request.variant != 0 ? CKR_MECHANISM_PARAM_INVALID : CKR_DATA_INVALID;
    case Outcome::kKeyLimit:
      return CKR_DEVICE_MEMORY;
    default:
      return CKR_DEVICE_ERROR;
  }
}

}  // namespace

DaemonAccess::DaemonAccess(bool may_start_threads) {
  Settings settings;
  for (const auto& [variable, parse] : kSettings) {
    const std::string name = Fold(Text(variable).substr(kPrefix.size()));
    const std::string value(Unquote(Trim(FromEnvironment(name).value_or(""))));
    try {
      if (!value.empty()) parse(value, settings);
    } catch (const std::invalid_argument& error) {
      bad_setting_ = std::string(variable) + " is wrong: " + error.what();
    }
  }
  // A user who is not in /etc/passwd is looked up on a thread. Root is trusted anyway.
  Target& target = settings.target;
  target.daemon_uid = LocalUid(target.daemon_user);
  if (!target.daemon_uid && !may_start_threads) target.daemon_uid = 0;
  offload_ = settings.offload;
  gateway_ = std::make_unique<Gateway>(std::move(target));
}

DaemonAccess::~DaemonAccess() = default;

// Once it is registered, the module is asked by every program that looks for any token. Those whose
// user is not admitted, or whose host has no daemon, must not wait for one.
std::string DaemonAccess::WhyAbsent() {
  if (has_answered_) return "";
  if (!bad_setting_.empty()) return bad_setting_;
  const auto reach = [this](Time deadline) {
    HeldReply reply = gateway_->Get().held().Reach(deadline);
    if (reply.kind == Kind::kAway && !IsWorthWaitingFor(gateway_->target(), reply)) {
      reply.kind = Kind::kFailed;
    }
    return reply;
  };
  const HeldReply reply = KeepTrying(*gateway_, reach, Rest);
  if (reply.kind == Kind::kDone) has_answered_ = true;
  return reply.problem;
}

std::vector<ListedKey> DaemonAccess::List() {
  std::vector<ListedKey> keys;
  const auto list = [&](Time deadline) { return gateway_->Get().held().List(keys, deadline); };
  Require(KeepTrying(*gateway_, list, Rest).kind == Kind::kDone, CKR_DEVICE_ERROR);
  return keys;
}

size_t DaemonAccess::Call(Key& key, const KeyTag& tag, const Request& request,
                          std::span<uint8_t> output) {
  const HeldReply reply = HeldCall{*gateway_, key, tag, request, output}.Block(offload_);
  if (reply.kind != Kind::kDone) throw Refusal(CodeOf(reply.outcome, request));
  return reply.size;
}

void DaemonAccess::Forget(const Key& key) noexcept try {
  gateway_->Get().Forget(key);
} catch (const std::exception&) {
  // The daemon's handle then ends with the connection.
}

}  // namespace gpussl::pkcs11
