// Waiting for what another thread or process does.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <thread>

namespace gpussl::test {

// Eventually polls `condition` for up to a minute.
inline bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

inline ptrdiff_t CountEntries(const std::filesystem::path& directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace gpussl::test
