// A scheduler's end of one client's channel.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "batching/calls/channel/format.h"
#include "batching/calls/held/keyring.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/mapping.h"
#include "batching/schemes/rsa/key_store.h"

namespace gpussl {

// ProtocolError means that a client wrote something that no provider writes. It ends that client.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Endpoint;

// An operation that has been read from a channel and validated.
struct Pending {
  struct Bulk {
    bulk::Op op;
    uint32_t aes_bytes;
  };
  std::shared_ptr<Endpoint> endpoint;
  uint32_t slot = 0;
  uint32_t length = 0;
  // At most one of these is set. If neither is, `refusal` says why.
  std::optional<KeyStore::Index> key;  // With a reference.
  std::optional<Bulk> bulk;
  Outcome refusal = Outcome::kDone;
  std::shared_ptr<HeldKey> held;  // If `key` is one of the daemon's own.
  bool wants_seed = false;
  int alarm = -1;
  Descriptor alarm_copy;  // Owns `alarm` if the client is another process.
  Time arrived;
};

// An Endpoint trusts nothing in its channel: it copies a value, then validates the copy. Its
// methods are for the scheduler's thread unless they say otherwise.
class Endpoint : public std::enable_shared_from_this<Endpoint> {
 public:
  // `socket` leads to the client's process, or is empty for a client in this one. If the
  // constructor throws, it has not taken it.
  explicit Endpoint(Descriptor&& socket, std::shared_ptr<Keyring> keyring = nullptr,
                    KeyUser user = {});

  // Any thread may use these.
  [[nodiscard]] Mapping<Channel>& channel() { return channel_; }
  [[nodiscard]] const Descriptor& doorbell() const { return doorbell_; }
  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] uint32_t key_count() const { return key_count_; }
  // Notify hands an answered slot back and wakes its caller.
  void Notify(const Pending& request);

  [[nodiscard]] bool HasCommand() const;
  // Step obeys the next command, and returns the request if it is one. Throws ProtocolError.
  std::optional<Pending> Step(KeyStore& keys, Time now);
  // ReadSocket takes in the alarms that have arrived, and returns false if the client has gone.
  // Throws ProtocolError.
  bool ReadSocket();
  // DropWithdrawn takes off the device the held keys that have been removed or replaced.
  void DropWithdrawn(KeyStore& keys);
  // End drops the client's keys and hangs up on it.
  void End(KeyStore& keys);

  // ReadInput fills `padded` with the request's input, after leading zeros.
  void ReadInput(const Pending& request, std::span<uint8_t> padded) const;
  // ReadBulk returns a request's task, which points into the channel, and fills its key.
  [[nodiscard]] bulk::Task ReadBulk(const Pending& request, bulk::KeyMaterial& key) const;
  void WriteAnswer(const Pending& request, Outcome outcome, uint32_t batch = 0,
                   std::span<const uint8_t> output = {}, const bulk::Chain* chain = nullptr);

  // PollingCoreOf returns -1 unless a caller says that it is polling for that slot.
  [[nodiscard]] int PollingCoreOf(uint32_t index) const;

  // Requests that Step has returned and WriteAnswer has not seen.
  [[nodiscard]] uint32_t unanswered() const { return unanswered_; }

 private:
  struct Handle : KeyStore::Loaded {
    std::shared_ptr<HeldKey> held;
  };

  [[nodiscard]] Slot& SlotAt(uint32_t index) const;
  void LoadKey(Slot& slot, KeyStore& keys, bool retry);
  void LoadHeldKey(Slot& slot, KeyStore& keys, bool retry);
  // TakeLoad wipes and returns the slot of a load, whose key has been copied.
  Handle& TakeLoad(Slot& slot, bool retry);
  static void DropIfWithdrawn(Handle& handle, KeyStore& keys);
  void WriteHeldResult(const Pending& request, std::span<const uint8_t> output) const;
  void DropKey(uint32_t handle, KeyStore& keys);
  [[nodiscard]] std::shared_ptr<Endpoint> Lease();
  Pending ReadRequest(uint32_t index, Time now);
  void AddKey(Pending& request, KeyStore& keys) const;
  void AddBulk(Pending& request) const;

  const std::shared_ptr<Keyring> keyring_;  // Only the daemon has one.
  const KeyUser user_;
  Descriptor doorbell_;
  Mapping<Channel> channel_;
  Descriptor socket_;
  // Other threads read those, while the scheduler's writes these.
  alignas(64) std::weak_ptr<Endpoint> lease_;
  uint32_t next_entry_ = 0;
  uint32_t unanswered_ = 0;
  std::vector<std::optional<Handle>> handles_;
  std::map<uint32_t, Descriptor> alarms_;  // By slot, until the request is read.
  std::vector<Descriptor> refused_files_;  // Closing a stranger's file may block.
  std::atomic<uint32_t> key_count_ = 0;
  std::atomic<bool> ended_ = false;
};

}  // namespace gpussl
