// One launch of the batch API, from the first message that joins it until its results are out.
#pragma once

#include <deque>
#include <vector>

#include "batching/payloads/progress.h"
#include "cuda/device/launch_builder.h"

namespace gpussl::api {

// A KeyIndex finds the key that an earlier message of a launch named by the same offsets, so that
// its schedule is expanded once. It looks at no key's bytes.
class KeyIndex {
 public:
  struct Name {
    const void* buffer;
    uint32_t aes_offset, aes_length, mac_offset, mac_length;
    bool operator==(const Name&) const = default;
  };

  void Clear() {
    names_.clear();
    hashed_ = 0;
  }
  // Find returns the key's number, which for a new name is the next.
  [[nodiscard]] uint32_t Find(const Name& name);

 private:
  struct Entry {
    Name name;
    uint32_t place;
  };

  // Place returns the number that the table has for a name, after giving it `number` if it has
  // none.
  uint32_t Place(const Name& name, uint32_t number);

  std::vector<Entry> names_;
  uint32_t hashed_ = 0;  // None, for as long as the names come in rising order.
  // Open addressing. A place counts only if the entry that it names points back, so clearing is
  // free.
  std::vector<uint16_t> table_ = std::vector<uint16_t>(2 * bulk::kMaxTasks);
};

class Flight {
 public:
  // `keys` is this flight's until it starts. `messages` has room for a lane's tasks, and is this
  // flight's until it ends.
  Flight(BulkDevice& device, int lane, KeyIndex& keys, std::span<Progress> messages);
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;
  ~Flight();

  // Add takes the message's next piece, or returns false: the launch is full.
  [[nodiscard]] bool Add(const std::shared_ptr<Job>& job, const Progress& progress);
  // A flight that is heavy enough still takes the rest of a slice, up to a limit.
  [[nodiscard]] bool is_heavy_enough() const;
  // AddProbe gives an empty flight something to do that is nobody's message.
  void AddProbe();
  [[nodiscard]] const bulk::Launch& launch() const { return builder_.launch(); }
  // expected is about the least that the launch takes on an idle device.
  [[nodiscard]] Duration expected() const;

  // Land is for a launch that is done. Messages with more to do go to `unfinished`.
  void Land(Counters& counters, std::deque<Pending>& unfinished);
  // Withdraw gives up the messages in ordinary memory, which the device cannot reach.
  [[nodiscard]] std::vector<Pending> Withdraw();
  // Fail is for a device that has stopped. It returns the messages whose input is still whole.
  [[nodiscard]] std::vector<Pending> Fail();

 private:
  // Neighbouring tasks of one job. It has no job once it has been given up.
  struct Run {
    std::shared_ptr<Job> job;
    uint32_t first, end;
  };

  BulkDevice& device_;
  KeyIndex& keys_;
  bulk::LaunchBuilder builder_;
  const std::span<Progress> messages_;  // By task.
  std::vector<Run> runs_;
  Wiped<bulk::Task> task_;
  const Duration kib_latency_;
  Duration longest_ = {};
  uint64_t bytes_ = 0;
  uint64_t weight_ = 0;
};

}  // namespace gpussl::api
