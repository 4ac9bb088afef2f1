// One client's socket, channel and grants, which every executor shares.
#pragma once

#include <sched.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "batching/calls/channel/format.h"
#include "batching/calls/executors/user_share.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/mapping.h"

namespace gpussl {

class Grant;

// ProtocolError means that a client wrote something that no provider writes. It ends that client.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A Session of the daemon's outlives a failed device. Any thread may use it.
class Session {
 public:
  // How many descriptors the daemon keeps for one.
  static constexpr int DescriptorsFor(bool has_device) { return has_device ? 3 : 1; }

  // This one is for a client in this process, which has no descriptor and no grant.
  Session();
  // This one is for the client at `socket`, which may run on `cores`. If it throws, it has not
  // taken the socket.
  Session(Descriptor&& socket, const std::shared_ptr<UserShare>& share, const cpu_set_t& cores,
          bool has_device);

  [[nodiscard]] Mapping<Channel>& channel() { return channel_; }
  // TakeSlot is for a slot that the client has handed over, which goes back with kReturned in its
  // state. It throws ProtocolError.
  [[nodiscard]] Slot& TakeSlot(uint32_t index) const {
    if (index >= kChannelSlots) throw ProtocolError("it named a slot that does not exist");
    Slot& slot = channel_->slots[index];
    // This orders what follows after the answer of whichever thread had the slot before.
    std::ignore = slot.state.load(std::memory_order_acquire);
    return slot;
  }
  [[nodiscard]] const std::shared_ptr<UserShare>& share() const { return share_; }
  [[nodiscard]] const cpu_set_t& cores() const { return cores_; }

  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  // These two lead to the scheduler, if there is a device.
  [[nodiscard]] const Descriptor& doorbell() const { return doorbell_; }
  [[nodiscard]] const Descriptor& alarms() const { return alarms_; }
  [[nodiscard]] Descriptor TakeClientsEndOfAlarms() { return std::move(clients_alarms_); }

  // `handle` is below kChannelKeys.
  void SetGrant(uint32_t handle, std::shared_ptr<const Grant> grant);
  // GrantOf returns null if that handle has none.
  [[nodiscard]] std::shared_ptr<const Grant> GrantOf(uint32_t handle) const;
  [[nodiscard]] uint32_t grant_count() const { return grant_count_; }

  // WriteAnswer leaves the slot's state alone. `output` fits a slot's buffer.
  void WriteAnswer(uint32_t index, Outcome outcome, std::span<const uint8_t> output = {}) const;
  // HandBack returns an answered slot, and wakes its caller. `alarm` is -1 for one who blocks.
  void HandBack(uint32_t index, int alarm) const;

  // End hangs up on the client, and tells its executors.
  void End();
  [[nodiscard]] bool ended() const { return ended_; }
  // Keep has files closed with the session, since closing a stranger's file may block.
  void Keep(std::vector<Descriptor> files);

  std::atomic<uint32_t> loaded_keys = 0;  // The client's own, which its scheduler has.

 private:
  const std::shared_ptr<UserShare> share_;
  const cpu_set_t cores_ = {};
  // These come before what they count, so that they outlast it.
  const Charge session_, device_session_, descriptors_;
  Mapping<Channel> channel_;
  Descriptor doorbell_, alarms_, clients_alarms_, socket_;
  std::atomic<bool> ended_ = false;
  std::atomic<uint32_t> grant_count_ = 0;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<const Grant>> grants_;  // By handle.
  std::vector<Descriptor> kept_files_;
};

}  // namespace gpussl
