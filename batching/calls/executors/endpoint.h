// A scheduler's end of one session.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batching/calls/executors/session.h"
#include "batching/schemes/private_key.h"
#include "batching/schemes/signing_kernel.h"

namespace gpussl {

class Endpoint;

// What a scheduler keeps of a held key while that is on its device.
struct GrantedKey {
  std::shared_ptr<const Grant> grant;
  std::shared_ptr<const PrivateKey> key;
};

// The scheduler's copy of another process's alarm.
struct AlarmCopy {
  std::shared_ptr<Charge> charge;
  Descriptor timer;
};

using Alarms = std::map<uint32_t, AlarmCopy>;  // By slot.

// Whom to wake with an answer. This much goes to the threads that do it, so it is small.
struct Caller {
  std::shared_ptr<Endpoint> endpoint;
  uint16_t slot = 0;
  bool is_waiting = true;  // If not, handing the slot back most likely wakes nobody.
  int alarm = -1;
  AlarmCopy alarm_copy;  // Owns `alarm` if the client is another process.
};

// A request that has been read from a channel and validated.
struct Pending : Caller {
  struct Bulk {
    bulk::Op op;
    uint32_t aes_bytes;
  };

  uint32_t length = 0;
  // At most one of these two is set. If neither is, `refusal` says why.
  const Scheme* scheme = nullptr;
  std::optional<Bulk> bulk;
  Outcome refusal = Outcome::kDone;

  // These go with `scheme`.
  SigningKernel::KeyIndex key = 0;  // With a reference.
  Operation operation = {};
  uint32_t variant = 0;
  std::shared_ptr<const GrantedKey> held;  // If the key is one of the daemon's own.

  Time arrived;
};

// An Endpoint trusts nothing in its channel: it copies a value, then validates the copy. Its
// methods are for the scheduler's thread unless they say otherwise.
class Endpoint : public std::enable_shared_from_this<Endpoint> {
 public:
  struct Progress {
    bool has_request = false;
    bool stored_a_key = false;              // That is slow.
    int wanted_family = Scheme::kNoKernel;  // It has not started.
  };

  explicit Endpoint(std::shared_ptr<Session> session)
      : session_(std::move(session)), channel_(*session_->channel()) {}

  // Any thread may use these two. Notify hands an answered slot back and wakes its caller.
  [[nodiscard]] Session& session() const { return *session_; }
  void Notify(const Caller& caller);

  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool HasCommand() const;
  // Step obeys the next command, and fills a new `request` if it is one. It throws ProtocolError
  // and DeviceError.
  Progress Step(const SigningKernels& kernels, Time now, Pending& request);
  // ReadAlarms takes in those that have arrived, and returns false if the session is over. It
  // throws ProtocolError.
  bool ReadAlarms();
  // DropStale takes off the device the held keys whose grants are no longer current.
  void DropStale(const SigningKernels& kernels);
  // End drops the client's keys and ends its session.
  void End(const SigningKernels& kernels);

  void ReadInput(const Pending& request, std::span<uint8_t> to) const;
  // ReadBulk returns a request's task, which points into the channel, and fills its key.
  [[nodiscard]] bulk::Task ReadBulk(const Pending& request, bulk::KeyMaterial& key) const;
  // IsWanted is false once the caller has gone. A late result is dropped.
  [[nodiscard]] bool IsWanted(const Pending& request) const;
  void WriteAnswer(const Pending& request, Outcome outcome, uint32_t batch = 0,
                   std::span<const uint8_t> output = {}, const bulk::Chain* chain = nullptr);

  // PollingCoreOf returns -1 unless a caller says that it is polling for that slot.
  [[nodiscard]] int PollingCoreOf(uint32_t index) const;

  // Requests that Step has returned and WriteAnswer has not seen.
  [[nodiscard]] uint32_t unanswered() const { return unanswered_; }

 private:
  struct Handle {
    SigningKernel::Stored stored = {Outcome::kDeviceError};
    bool is_held = false;
    std::shared_ptr<const GrantedKey> held;  // While it is stored.
  };

  [[nodiscard]] std::optional<Handle>& PlaceOf(uint32_t handle);
  void LoadKey(uint32_t index, const SigningKernels& kernels, bool retry);
  void StoreHeldKey(uint32_t number, Handle& handle, const SigningKernels& kernels) const;
  static void Release(Handle& handle, const SigningKernels& kernels);
  void DropKey(uint32_t handle, const SigningKernels& kernels);
  [[nodiscard]] std::shared_ptr<Endpoint> Lease();
  void ReadRequest(uint32_t index, Time now, Pending& request);
  // AddKey returns whether it had to store the key.
  bool AddKey(Pending& request, const SigningKernels& kernels);
  void AddBulk(Pending& request) const;

  const std::shared_ptr<Session> session_;
  Channel& channel_;
  // Other threads read those, while the scheduler's writes these.
  alignas(64) std::weak_ptr<Endpoint> lease_;
  uint32_t next_entry_ = 0;
  uint32_t unanswered_ = 0;
  bool ended_ = false;
  std::vector<std::optional<Handle>> handles_;
  Alarms alarms_;  // Until the request is read.
};

}  // namespace gpussl
