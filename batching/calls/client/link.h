// A client's end of one channel, to an embedded scheduler or to the daemon.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "batching/calls/channel/format.h"
#include "batching/calls/client/key.h"
#include "batching/calls/client/slot_pool.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/futex.h"

namespace gpussl {

// Any thread may use a Link.
class Link {
 public:
  struct Ends {
    const Board& board;
    Channel& channel;
    int doorbell;
    int socket;                         // -1 for an embedded scheduler.
    std::shared_ptr<const void> owner;  // Keeps all of the above alive.
  };

  // A request in flight. It ends with Collect or Abandon.
  struct Ticket {
    uint32_t slot;
    Time deadline;
    const Alarm* alarm;  // Null for a blocking caller.
  };

  struct Answer {
    std::optional<CpuReason> failure;
    uint32_t batch = 0;
    Time at;
  };

  // `position` chooses which of each key's bindings is this link's.
  Link(Ends ends, int position, Duration deadline);

  [[nodiscard]] const Board& board() const { return ends_.board; }
  [[nodiscard]] Report& report() const { return ends_.channel.report; }
  [[nodiscard]] int socket() const { return ends_.socket; }
  [[nodiscard]] Sharing sharing() const {
    return socket() < 0 ? Sharing::kThisProcess : Sharing::kOtherProcesses;
  }
  [[nodiscard]] uint32_t in_flight() const { return slots_.in_use(); }
  [[nodiscard]] std::optional<CpuReason> WhyUnavailable(Time now);

  // Submit loads the key if need be and sends `input`, which is below the modulus and as long.
  std::variant<Ticket, CpuReason> Submit(Key& key, const KeyNumbers& numbers,
                                         std::span<const uint8_t> input, const Alarm* alarm,
                                         Time now);
  // This one sends whole blocks, at most bulk::kRequestBytes.
  std::variant<Ticket, CpuReason> Submit(const BulkRequest& request, std::span<const uint8_t> input,
                                         const Alarm* alarm, Time now);
  // IsOver returns whether the answer is there or the deadline has passed.
  [[nodiscard]] bool IsOver(const Ticket& ticket) const;
  // `expected` is when an idle device would answer.
  void SleepUntilOver(const Ticket& ticket, Time expected) const;
  // Collect is for a ticket that is over. Unless it fails it fills `output`, of the input's length.
  // For a BulkRequest it needs `chain` too, and HMAC has no output.
  Answer Collect(const Ticket& ticket, std::span<uint8_t> output, bulk::Chain* chain = nullptr);
  // After Abandon or Collect the scheduler leaves the ticket's alarm alone.
  void Abandon(const Ticket& ticket, bool overdue = false);

  // Forget drops the key from the device. No call may be using it.
  void Forget(Key& key);

 private:
  std::variant<uint32_t, CpuReason> HandleOf(Key& key, const KeyNumbers& numbers);
  // Reserve takes a slot and hands over the alarm. Send must follow.
  std::variant<Ticket, CpuReason> Reserve(const Alarm* alarm, Time now);
  void Send(const Ticket& ticket, Command command, size_t length);
  [[nodiscard]] Time DeadlineFrom(Time now) const;
  [[nodiscard]] Slot& SlotOf(const Ticket& ticket) const {
    return ends_.channel.slots[ticket.slot];
  }
  void Push(Command command, uint32_t index);

  const Ends ends_;
  const int position_;
  const uint32_t id_;
  const Duration deadline_;
  SlotPool slots_;
  alignas(64) std::atomic<uint32_t> next_entry_ = 0;

  std::mutex keys_mutex_;
  uint32_t handles_made_ = 0;
  std::vector<uint32_t> free_handles_;
};

}  // namespace gpussl
