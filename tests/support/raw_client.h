// A client of the daemon that can write anything to its channel.
#pragma once

#include <sys/eventfd.h>

#include <optional>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/mapping.h"
#include "batching/common/system/unix_socket.h"
#include "batching/keys/listing.h"
#include "batching/schemes/rsa/rsa.h"
#include "tests/support/keys.h"

namespace gpussl::test {

// While an AsUser lasts, connections and messages are that user's. It needs root.
class AsUser {
 public:
  explicit AsUser(uid_t uid) { Require(setresuid(uid, uid, 0) == 0, "changing user"); }
  AsUser(const AsUser&) = delete;
  AsUser& operator=(const AsUser&) = delete;
  ~AsUser() { std::ignore = setresuid(0, 0, 0); }
};

class RawClient {
 public:
  explicit RawClient(const std::string& path, Hello hello = {}) : socket_(ConnectTo(path)) {
    Require(SendMessage(socket(), hello) && AwaitReadable(socket(), 60s), "greeting the daemon");
    files_ = ReceiveMessage(socket(), welcome_).files;
    if (welcome_.answer == Welcome::Answer::kSession && !files_.empty()) {
      channel_.emplace(files_[0], Access::kReadWrite);
    }
  }

  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] int alarms() const { return files_.at(3).get(); }
  [[nodiscard]] const Welcome& welcome() const { return welcome_; }
  [[nodiscard]] const std::vector<Descriptor>& files() const { return files_; }
  [[nodiscard]] bool has_device() const { return files_.size() == 4; }
  [[nodiscard]] Channel& channel() const { return *channel_.value(); }
  [[nodiscard]] bool IsHungUpOn() const { return AwaitReadable(socket(), 30s); }

  void Push(uint32_t entry) {
    channel().ring[next_entry_++ % kRingEntries] = entry;
    eventfd_write(files_.at(2).get(), 1);
  }

  void LoadKey(uint32_t slot_index, uint32_t handle, const rsa::PrivateKey& key) {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(&key);
    Fill(slot_index, handle, {.variant = 0, .input = {bytes, sizeof(key)}}).state = kAbandoned;
    Push(RingEntry(Command::kLoadKey, slot_index));
  }
  void LoadKey(uint32_t slot_index, uint32_t handle, const RawKey& key) {
    rsa::PrivateKey numbers = {};
    CopyKey(key.numbers(), numbers);
    LoadKey(slot_index, handle, numbers);
  }

  // LoadHeldKey uses the last slot. With `proofs`, it says that they are all that it has.
  Outcome LoadHeldKey(uint32_t handle, const KeyTag& tag,
                      const std::optional<std::vector<int>>& proofs = std::nullopt) {
    using Kind = SessionMessage::Kind;
    constexpr uint32_t kSlot = kChannelSlots - 1;
    Fill(kSlot, handle, {}).held_key = tag;
    Require(SendMessage(socket(),
                        SessionMessage{proofs ? Kind::kProveHeldKey : Kind::kLoadHeldKey, kSlot},
                        proofs.value_or(std::vector<int>())),
            "asking for a key");
    return Await(kSlot).outcome;
  }

  // List does too. With `proofs` it asks for the key of that name, and otherwise for those after
  // it.
  KeyPage List(const std::string& name, const std::optional<std::vector<int>>& proofs = {}) {
    using Kind = SessionMessage::Kind;
    constexpr uint32_t kSlot = kChannelSlots - 1;
    KeyTag& tag = Fill(kSlot, 0, {}).held_key = {};
    name.copy(tag.text, sizeof(tag.text));
    Require(SendMessage(socket(),
                        SessionMessage{proofs ? Kind::kListProvedKey : Kind::kListHeldKeys, kSlot},
                        proofs.value_or(std::vector<int>())) &&
                Await(kSlot).outcome == Outcome::kDone,
            "asking for a list");
    const Bytes output = OutputOf(kSlot);
    return ParseKeyPage(std::string(output.begin(), output.end()));
  }

  void Submit(uint32_t slot_index, uint32_t handle, const Request& request, int alarm = -1) {
    Fill(slot_index, handle, request).alarm = alarm;
    Push(RingEntry(Command::kRequest, slot_index));
  }
  void Submit(uint32_t slot_index, uint32_t handle, const Bytes& input, int alarm = -1) {
    Submit(slot_index, handle, Request{.input = input}, alarm);
  }

  void SubmitBulk(uint32_t slot_index, const BulkRequest& request, uint32_t length) {
    Slot& slot = Fill(slot_index, 0, {});
    slot.bulk = request;
    slot.length = length;
    Push(RingEntry(Command::kBulk, slot_index));
  }

  // Await returns the slot once the daemon has given it back.
  const Slot& Await(uint32_t slot_index) const {
    const Slot& slot = channel().slots[slot_index];
    const Time deadline = Clock::now() + 60s;
    for (uint32_t state = 0; (state = slot.state) != kReturned;) {
      Require(Clock::now() < deadline, "waiting for the daemon");
      FutexWait(slot.state, state, Clock::now() + 1ms, Sharing::kOtherProcesses);
    }
    return slot;
  }

  // Each of the daemon's threads is given the slot of its own number.
  void Ask(uint32_t thread, uint32_t handle, const Request& request, bool is_spare = false) {
    using Kind = SessionMessage::Kind;
    Fill(thread, handle, request);
    CpuThread& words = channel().threads[thread];
    words.slot = thread;
    words.state = CpuThread::kAskedByASleeper;
    FutexWakeAll(words.state, Sharing::kOtherProcesses);
    if (std::exchange(started_[thread], true)) return;
    const SessionMessage message = {is_spare ? Kind::kStartSpareThread : Kind::kStartThread,
                                    thread};
    Require(SendMessage(socket(), message), "asking for a thread");
  }

  // AwaitThread returns nothing if there is no such thread.
  [[nodiscard]] std::optional<Outcome> AwaitThread(uint32_t thread) const {
    const CpuThread& words = channel().threads[thread];
    const Time deadline = Clock::now() + 60s;
    while (words.state == CpuThread::kAskedByASleeper) {
      Require(Clock::now() < deadline, "waiting for the daemon");
      FutexWait(words.state, CpuThread::kAskedByASleeper, deadline, Sharing::kOtherProcesses);
    }
    if (words.state == CpuThread::kAbsent) return std::nullopt;
    return channel().slots[thread].outcome;
  }

  [[nodiscard]] Bytes OutputOf(uint32_t slot_index) const {
    const auto output = channel().DataOf(slot_index, channel().slots[slot_index].output_length);
    return {output.begin(), output.end()};
  }

 private:
  Slot& Fill(uint32_t slot_index, uint32_t handle, const Request& request) const {
    Slot& slot = channel().slots[slot_index];
    std::ranges::copy(request.input, channel().DataOf(slot_index, request.input.size()).begin());
    slot.key = handle;
    slot.operation = request.operation;
    slot.variant = request.variant;
    slot.length = static_cast<uint32_t>(request.input.size());
    slot.alarm = -1;
    slot.state = kWaiting;
    return slot;
  }

  Descriptor socket_;
  Welcome welcome_ = {.magic = 0};
  std::vector<Descriptor> files_;
  std::optional<Mapping<Channel>> channel_;
  uint32_t next_entry_ = 0;
  bool started_[kCpuThreads] = {};
};

}  // namespace gpussl::test
