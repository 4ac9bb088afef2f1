// A client's end of one session, with an embedded scheduler or with the daemon.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "batching/calls/channel/advice.h"
#include "batching/calls/channel/messages.h"
#include "batching/calls/client/cpu_threads.h"
#include "batching/calls/client/daemon_line.h"
#include "batching/calls/client/handle_table.h"
#include "batching/calls/client/slot_pool.h"
#include "batching/calls/client/target.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/futex.h"
#include "batching/schemes/key.h"

namespace gpussl {

struct KeyPage;
struct ListedKey;

// How long a caller who insists on the device waits for it, or for a family of its kernels.
inline constexpr Duration kLongestStart = 120s;

// A program's own key, as its SigningKernel takes it. It is written only if the device lacks it.
struct DeviceKey {
  size_t bytes;
  std::function<void(std::span<uint8_t>)> write;
};

// IdleLatency is that of one operation with the key, or 0 if the device has no kernel for it.
inline Duration IdleLatency(const Board& board, const Key& key) {
  const Scheme& scheme = key.scheme();
  const Duration longest(board.latency_ns[scheme.index()].load(std::memory_order_relaxed));
  return longest == 0ns ? longest : longest * key.secret_bits() / scheme.secret_bits;
}

// Any thread may use a Link.
class Link {
 public:
  struct Ends {
    const Board& board;
    Channel& channel;
    Report& report;
    const DaemonLine* line = nullptr;   // Null for an embedded scheduler.
    std::shared_ptr<const void> owner;  // Keeps all of the above alive.
    Duration skew = {};                 // How far the scheduler's Clock is ahead of this process's.
    std::optional<CpuReason> why_no_device;  // The board is then a stand-in.
  };

  // A request in flight to the device. It ends with Collect or Abandon.
  struct Ticket {
    uint32_t slot;
    Time deadline;
    const Alarm* alarm;  // Null for a blocking caller.
    // A daemon that is killed wakes nobody, so a caller whose answer is late looks at its socket.
    Time next_look;
    Duration between_looks;
    bool is_remote = false;  // It went to a relay's gateways instead.
  };
  using Submission = std::variant<Ticket, CpuReason>;

  struct Answer {
    std::optional<CpuReason> failure;
    Outcome outcome = Outcome::kBusy;
    size_t size = 0;  // Of the output.
    uint32_t batch = 0;
    Time at;
    Duration work = {};      // The CPU time of the daemon's thread, if one did it.
    std::string cause;       // Why a held key is kKeyInvalid, or why a remote call has failed.
    bool is_remote = false;  // A relay gave it.
    // These two are of a key that has been loaded, and the second only if the daemon was asked.
    Whereabouts where = Whereabouts::kHere;
    size_t scheme = 0;
  };

  Link(Ends ends, const Target& target);
  // Make is the way to put a Link on the heap.
  static std::shared_ptr<Link> Make(Ends ends, const Target& target);

  [[nodiscard]] const Board& board() const { return ends_.board; }
  [[nodiscard]] Report& report() const { return ends_.report; }
  [[nodiscard]] Sharing sharing() const {
    return ends_.line == nullptr ? Sharing::kThisProcess : Sharing::kOtherProcesses;
  }
  [[nodiscard]] uint32_t in_flight() const { return slots_.in_use(); }
  [[nodiscard]] std::optional<CpuReason> WhyUnavailable(Time now);
  // WhyNoKernels returns nothing if the scheme's have started. If they have not, it asks for them,
  // and waits until `deadline` at most.
  [[nodiscard]] std::optional<CpuReason> WhyNoKernels(const Scheme& scheme, Time now,
                                                      Time deadline);
  // IsLost asks whether the daemon has hung up, or the program has closed our descriptors.
  [[nodiscard]] bool IsLost();
  [[nodiscard]] bool is_known_lost() const { return lost_; }
  [[nodiscard]] bool is_superseded() const { return ends_.channel.is_superseded != 0; }

  // These send a request to the device. The first loads the key if need be. The second is for a
  // held key, after LoadHeldKey.
  Submission Submit(const Key& key, const DeviceKey& source, const Request& request,
                    const Alarm* alarm, Time now);
  Submission Submit(const Key& key, const Request& request, const Alarm* alarm, Time now,
                    bool is_awaited = true);
  // This one sends whole blocks, at most bulk::kRequestBytes.
  Submission Submit(const BulkRequest& request, std::span<const uint8_t> input, const Alarm* alarm,
                    Time now);
  // IsOver returns whether the answer is there, or will not come in time.
  [[nodiscard]] bool IsOver(Ticket& ticket);
  [[nodiscard]] bool IsAnswered(const Ticket& ticket) const {
    return SlotOf(ticket).state == kReturned;
  }
  // HasMoreCallersThan is true if this process's callers outnumber its `cores`, or the daemon's
  // outnumber theirs.
  [[nodiscard]] bool HasMoreCallersThan(int cores) const;
  // Poll returns once the answer is there, or at `until`. It returns false, and at once, if another
  // thread has had the core for long.
  [[nodiscard]] bool Poll(const Ticket& ticket, Time until);
  // `expected` is when an idle device would answer.
  void SleepUntilOver(Ticket& ticket, Time expected);
  // Collect is for a ticket that is over, and writes `output` unless it fails. For a BulkRequest it
  // needs `chain` too, and `output` is of the input's length, or empty for HMAC.
  Answer Collect(const Ticket& ticket, std::span<uint8_t> output, bulk::Chain* chain = nullptr);
  // After Abandon or Collect the scheduler leaves the ticket's alarm alone.
  void Abandon(const Ticket& ticket, bool overdue = false);

  // These two block, and are for a held key. They return nothing, and the link is lost, if the
  // daemon has gone or has not answered by `deadline`. LoadHeldKey asks the daemon only if it must.
  // A gateway names the `remote_user`. RunOnDaemonsCpu has a gateway use a key that is only remote.
  std::optional<Answer> LoadHeldKey(Key& key, const KeyTag& tag, Time deadline,
                                    std::string_view remote_user = {});
  std::optional<Answer> RunOnDaemonsCpu(const Key& key, const Request& request,
                                        std::span<uint8_t> output, Time deadline);
  // ListHeldKeys is like them, but waits `patience` for each page. It sets `keys` to all that this
  // process may use, and throws std::invalid_argument if a page is damaged.
  std::optional<Answer> ListHeldKeys(std::vector<ListedKey>& keys, Duration patience);
  // ListForRemoteUser is for a gateway, and gets the page after that name.
  std::optional<Answer> ListForRemoteUser(std::string_view who, const std::string& after,
                                          Duration patience, KeyPage& page);

  // These are for a relay's session, and a held key that has been loaded. The relay waits for a
  // gateway for `wait` at most. An input that is longer than a slot's buffer is for
  // RunOnDaemonsCpu.
  [[nodiscard]] bool has_relay() const { return ends_.line != nullptr && ends_.line->is_relay; }
  [[nodiscard]] Whereabouts WhereIs(const Key& key) const;
  Submission SubmitRemote(const Key& key, const Request& request, const Alarm* alarm, Time now,
                          Duration wait);
  // SubmitRemote is these two. SendRemote takes one ticket with an alarm, or any number without. It
  // returns how many it has sent, and ends the others.
  Submission StageRemote(const Key& key, const Request& request, const Alarm* alarm, Time now,
                         Duration wait);
  size_t SendRemote(std::span<const Ticket> tickets, Duration wait);

  // Learn takes the device's answer to a request with that key.
  void Learn(Key& key, const Answer& answer);
  // Forget drops the key from the device. No call may be using it.
  void Forget(const Key& key);

 private:
  std::variant<uint32_t, CpuReason> HandleOf(const Key& key, const DeviceKey& source);
  // OfferAgain has the next call load a key that has been refused.
  void OfferAgain(const Key& key) { handles_.Set(key.id(), HandleTable::kMustLoad); }
  // Reserve takes a slot and hands over the alarm. Send must follow.
  Submission Reserve(const Alarm* alarm, Time now);
  void PutRequest(uint32_t slot, uint32_t handle, const Request& request);
  void Send(const Ticket& ticket, Command command, bool is_awaited = true);
  [[nodiscard]] Answer ReadAnswer(uint32_t slot, std::span<uint8_t> output) const;
  [[nodiscard]] bool AskMainThread(const SessionMessage& message, std::span<const Descriptor> files,
                                   Time deadline);
  // AskForPage adds to `whole` if its outcome is kDone.
  [[nodiscard]] std::optional<Answer> AskForPage(SessionMessage::Kind kind, const std::string& name,
                                                 std::span<const Descriptor> proofs,
                                                 Duration patience, KeyPage& whole,
                                                 std::string_view remote_user = {});
  [[nodiscard]] std::optional<Answer> AskForPages(SessionMessage::Kind kind, Duration patience,
                                                  KeyPage& whole);
  [[nodiscard]] std::optional<Answer> RunRemote(const Key& key, const Request& request,
                                                std::span<uint8_t> output, Time deadline);
  [[nodiscard]] std::string TextIn(uint32_t slot) const;
  [[nodiscard]] std::optional<uint32_t> AwaitSlot(Time deadline);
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
  std::atomic<Time> next_asking_[kMostKernelFamilies] = {};
  SlotPool slots_;
  alignas(64) std::atomic<uint32_t> next_entry_ = 0;
  alignas(64) CpuThreads cpu_threads_;
  std::mutex large_buffer_mutex_;

  std::mutex keys_mutex_;
  HandleTable handles_;
};

}  // namespace gpussl
