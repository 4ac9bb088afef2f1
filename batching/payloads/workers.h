// The threads on which an engine does the CPU's share.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace gpussl::api {

class Workers {
 public:
  // A Step returns true to be called again. It then goes to the back of the queue, so that a large
  // payload does not hold up a small one. One that throws is dropped.
  using Step = std::function<bool()>;

  // One thread starts now, and the others when there is work for them.
  explicit Workers(int most);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();  // Finishes every step.

  [[nodiscard]] size_t most() const { return most_; }
  // Post queues `copies` of a step, which run side by side.
  void Post(const Step& step, size_t copies = 1);
  // Share calls part(i), which must not throw, for each i below `count`, and returns when all have
  // returned. This thread does whatever no worker is free for.
  void Share(size_t count, const std::function<void(size_t)>& part);
  [[nodiscard]] size_t waiting();

 private:
  void Serve();

  const size_t most_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<Step> queue_;
  size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gpussl::api
