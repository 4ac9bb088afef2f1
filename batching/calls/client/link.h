// A client's end of one channel, to an embedded scheduler or to the daemon.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <variant>

#include "batching/calls/channel/desks.h"
#include "batching/calls/channel/format.h"
#include "batching/calls/client/handle_table.h"
#include "batching/calls/client/slot_pool.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/futex.h"
#include "batching/common/system/held_descriptor.h"
#include "batching/schemes/key.h"
#include "batching/schemes/rsa/key_numbers.h"

namespace gpussl {

// Any thread may use a Link.
class Link {
 public:
  struct DaemonLine {
    HeldDescriptor socket, doorbell;
  };

  struct Ends {
    const Board& board;
    Channel& channel;
    const DaemonLine* line;             // Null for an embedded scheduler.
    std::shared_ptr<const void> owner;  // Keeps all of the above alive.
    Duration skew = {};                 // How far the scheduler's Clock is ahead of this process's.
  };

  // A request in flight. It ends with Collect or Abandon.
  struct Ticket {
    uint32_t slot;
    Time deadline;
    const Alarm* alarm;  // Null for a blocking caller.
    // A daemon that is killed wakes nobody, so a caller whose answer is late looks at its socket.
    Time next_look;
    Duration between_looks;
  };

  struct Answer {
    std::optional<CpuReason> failure;
    uint32_t batch = 0;
    Time at;
  };

  Link(Ends ends, Duration deadline);
  // Make is the way to put a Link on the heap.
  static std::shared_ptr<Link> Make(Ends ends, Duration deadline);

  [[nodiscard]] const Board& board() const { return ends_.board; }
  [[nodiscard]] Report& report() const { return ends_.channel.report; }
  [[nodiscard]] Sharing sharing() const {
    return ends_.line == nullptr ? Sharing::kThisProcess : Sharing::kOtherProcesses;
  }
  [[nodiscard]] uint32_t in_flight() const { return slots_.in_use(); }
  [[nodiscard]] std::optional<CpuReason> WhyUnavailable(Time now);
  // IsLost asks whether the daemon has hung up, or the program has closed our descriptors.
  [[nodiscard]] bool IsLost();

  // Submit loads the key if need be and sends `input`, which is below the modulus and as long.
  std::variant<Ticket, CpuReason> Submit(const Key& key, const KeyNumbers& numbers,
                                         std::span<const uint8_t> input, const Alarm* alarm,
                                         Time now);
  std::variant<Ticket, CpuReason> Submit(const Key& key, const HeldRequest& request,
                                         std::span<const uint8_t> input, const Alarm* alarm,
                                         Time now);
  // This one sends whole blocks, at most bulk::kRequestBytes.
  std::variant<Ticket, CpuReason> Submit(const BulkRequest& request, std::span<const uint8_t> input,
                                         const Alarm* alarm, Time now);
  // IsOver returns whether the answer is there, or will not come in time.
  [[nodiscard]] bool IsOver(Ticket& ticket);
  // HasMoreCallersThan is true if this process's callers outnumber its `cores`, or the daemon's
  // outnumber theirs.
  [[nodiscard]] bool HasMoreCallersThan(int cores) const;
  // Poll returns once the answer is there, or at `until`. It returns false, and at once, if another
  // thread has had the core for long.
  [[nodiscard]] bool Poll(const Ticket& ticket, Time until);
  // `expected` is when an idle device would answer.
  void SleepUntilOver(Ticket& ticket, Time expected);
  // Collect is for a ticket that is over. Unless it fails it fills `output`, of the input's length.
  // For a BulkRequest it needs `chain` too, and HMAC has no output.
  Answer Collect(const Ticket& ticket, std::span<uint8_t> output, bulk::Chain* chain = nullptr,
                 RejectionSeed* seed = nullptr);
  // After Abandon or Collect the scheduler leaves the ticket's alarm alone.
  void Abandon(const Ticket& ticket, bool overdue = false);

  // OfferAgain has the next call load a key that the scheduler has refused.
  void OfferAgain(const Key& key) { handles_.MarkRefused(key.id()); }
  // Forget drops the key from the device. No call may be using it.
  void Forget(const Key& key);

 private:
  template <typename Source>
  std::variant<uint32_t, CpuReason> HandleOf(const Key& key, const Source& source);
  std::variant<Ticket, CpuReason> SubmitRsa(std::variant<uint32_t, CpuReason> handle,
                                            bool wants_seed, std::span<const uint8_t> input,
                                            const Alarm* alarm, Time now);
  // Reserve takes a slot and hands over the alarm. Send must follow.
  std::variant<Ticket, CpuReason> Reserve(const Alarm* alarm, Time now);
  void Send(const Ticket& ticket, Command command, size_t length);
  [[nodiscard]] Duration Allowance() const;
  [[nodiscard]] Duration Silence(Time now) const;
  [[nodiscard]] Time OnOurClock(int64_t nanos) const { return FromNanos(nanos) - ends_.skew; }
  [[nodiscard]] Slot& SlotOf(const Ticket& ticket) const {
    return ends_.channel.slots[ticket.slot];
  }
  void Push(Command command, uint32_t index);

  const Ends ends_;
  const Duration deadline_;
  std::atomic<bool> lost_ = false;
  SlotPool slots_;
  alignas(64) std::atomic<uint32_t> next_entry_ = 0;

  std::mutex keys_mutex_;
  HandleTable handles_;
};

}  // namespace gpussl
