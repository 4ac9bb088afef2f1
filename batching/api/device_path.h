// The thread that streams AES and HMAC messages through a device's lanes.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "batching/api/cpu_path.h"
#include "batching/api/flight.h"

namespace gpussl::api {

using BulkOpener = std::function<std::unique_ptr<BulkDevice>()>;

// Any thread may use the public methods. What the device cannot do goes to the CPU.
class DevicePath {
 public:
  // The constructor waits for `open`, and throws what that throws.
  DevicePath(const BulkOpener& open, Duration deadline, CpuPath& cpu, Counters& counters);
  DevicePath(const DevicePath&) = delete;
  DevicePath& operator=(const DevicePath&) = delete;
  ~DevicePath();  // Finishes what it was given.

  [[nodiscard]] const std::shared_ptr<BulkDevice>& device() const { return device_; }
  void Take(std::shared_ptr<Job> job);

  // problem is empty unless the device has failed.
  [[nodiscard]] std::string problem();
  [[nodiscard]] uint64_t launches() const { return launches_.get(); }
  [[nodiscard]] uint64_t key_schedules() const { return key_schedules_.get(); }

 private:
  struct Cursor {
    std::shared_ptr<Job> job;
    size_t next = 0;
  };

  struct Lane {
    std::optional<Flight> flight;
    Time started, due;
    bool overdue = false;
  };

  void Serve();
  // AwaitWork returns false when it is time to stop.
  bool AwaitWork(bool at_once);
  [[nodiscard]] bool has_work() const { return !unfinished_.empty() || !cursors_.empty(); }
  bool Launch();
  // Fill returns whether the flight is full.
  bool Fill(Flight& flight);
  bool Collect(int lane);
  void Fail(int lane, const std::exception& error);
  void Divert(CpuReason reason);

  const Duration deadline_;
  CpuPath& cpu_;
  Counters& counters_;
  Count launches_, key_schedules_;

  std::mutex mutex_;  // Guards the four members below it.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Job>> arrivals_;
  bool stopping_ = false;
  std::string problem_;

  std::shared_ptr<BulkDevice> device_;
  std::deque<Lane> lanes_;
  std::deque<Cursor> cursors_;
  std::deque<Progress> unfinished_;
  KeyIndex keys_;
  bool failed_ = false;
  Time next_launch_;
  std::thread thread_;
};

}  // namespace gpussl::api
