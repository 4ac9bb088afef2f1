// The thread that streams AES and HMAC messages through a device's lanes.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "batching/common/devices/backoff.h"
#include "batching/common/devices/placement.h"
#include "batching/payloads/cpu_path.h"
#include "batching/payloads/flight.h"

namespace gpussl::api {

using BulkOpener = std::function<std::unique_ptr<BulkDevice>(int number)>;

// Any thread may use the public methods. What the device cannot do goes to the CPU.
class DevicePath {
 public:
  // The constructor waits for `open`, and throws what that throws.
  DevicePath(const BulkOpener& open, const Placement& placement, Duration deadline, CpuPath& cpu,
             Counters& counters);
  DevicePath(const DevicePath&) = delete;
  DevicePath& operator=(const DevicePath&) = delete;
  ~DevicePath();  // Finishes what it was given.

  [[nodiscard]] const std::shared_ptr<BulkDevice>& device() const { return device_; }
  [[nodiscard]] const cpu_set_t& near_cores() const { return near_cores_; }
  void Take(std::shared_ptr<Work> work, bool on_host);
  // IsUsable is false while the device is failed or stalled. Asking starts a probe when one is due.
  [[nodiscard]] bool IsUsable();
  [[nodiscard]] size_t busy_lanes() const { return busy_lanes_; }

  // problem is empty unless the device has failed.
  [[nodiscard]] std::string problem();
  [[nodiscard]] uint64_t launches() const { return launches_.get(); }
  [[nodiscard]] uint64_t key_schedules() const { return key_schedules_.get(); }

 private:
  struct Cursor {
    std::shared_ptr<Work> work;
    Slice taken;  // What is left of it.
    bool on_host;
  };

  struct Lane {
    std::vector<Progress> messages;
    std::optional<Flight> flight;
    Time started, due;
    bool overdue = false;
    bool is_probe = false;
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
  std::atomic<bool> failed_ = false, stalled_ = false;
  std::atomic<size_t> busy_lanes_ = 0;
  cpu_set_t near_cores_ = {};

  std::mutex mutex_;  // Guards the six members below it.
  std::condition_variable changed_;
  std::vector<Cursor> arrivals_;
  bool stopping_ = false;
  bool wants_probe_ = false;
  Backoff backoff_;
  std::string problem_;

  std::shared_ptr<BulkDevice> device_;
  std::deque<Lane> lanes_;
  std::deque<Cursor> cursors_;
  std::deque<Pending> unfinished_;
  KeyIndex keys_;
  bool probing_ = false;
  Duration last_flight_ = {};
  Time next_launch_;
  std::thread thread_;
};

}  // namespace gpussl::api
