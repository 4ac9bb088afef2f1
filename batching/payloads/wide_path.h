// The threads that take large payloads of RSA straight to one device, past the scheduler.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "batching/common/devices/backoff.h"
#include "batching/common/devices/placement.h"
#include "batching/payloads/rsa_path.h"
#include "batching/payloads/wide_lane.h"

namespace gpussl::api {

using RsaOpener = std::function<std::unique_ptr<RsaDevice>(int number, RsaUse)>;

// The first payload opens the device. What that cannot do goes to the RsaPath, which has the other
// devices and the CPU behind it. Any thread may use the public methods.
class WidePath {
 public:
  struct Surroundings {
    RsaOpener open;
    Duration deadline;
    RsaPath& fallback;
    Buffers& buffers;
    AlgorithmCounters& counters;
  };

  WidePath(Surroundings around, Placement placement, size_t position)
      : around_(std::move(around)), placement_(std::move(placement)), position_(position) {}
  WidePath(const WidePath&) = delete;
  WidePath& operator=(const WidePath&) = delete;
  ~WidePath();  // Finishes what it was given.

  void Take(const std::shared_ptr<Work>& work);

 private:
  void Open();
  void Serve(int stream);
  // Next returns null when it is time to stop.
  std::shared_ptr<Work> Next();
  void Drop(const std::shared_ptr<Work>& work);
  void GiveUp();

  const Surroundings around_;
  const Placement placement_;
  const size_t position_;
  std::shared_ptr<WideDevice> device_;
  std::vector<std::thread> lanes_;  // The first thread starts and ends these.

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Work>> queue_;
  bool stopping_ = false;
  bool failed_ = false;
  int serving_ = 0;  // Threads that take work, or will once the device is open.
  Backoff backoff_;
  std::thread first_;
};

}  // namespace gpussl::api
