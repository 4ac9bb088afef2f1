// The memory that a process holds while it does something.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <thread>

namespace gpussl::test {

// PeakMibDuring samples the resident size.
inline double PeakMibDuring(const std::function<void()>& work) {
  double peak = 0;
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      do {
        double pages = 0;
        std::ifstream("/proc/self/statm") >> pages >> pages;
        peak = std::max(peak, pages);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      } while (!stop.stop_requested());
    });
    work();
  }
  return peak * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

}  // namespace gpussl::test
