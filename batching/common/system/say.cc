#include "batching/common/system/say.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <string>

namespace gpussl {

void Say(std::string_view message) {
  const std::string line = "gpussl: " + std::string(message) + "\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

void SayOnce(std::string_view message) {
  static std::array<std::atomic<size_t>, 32> said;  // No lock, which a fork could leave held.
  const size_t hash = std::hash<std::string_view>()(message) | 1;
  for (std::atomic<size_t>& place : said) {
    size_t found = 0;
    if (place.compare_exchange_strong(found, hash)) return Say(message);
    if (found == hash) return;
  }
}

}  // namespace gpussl
