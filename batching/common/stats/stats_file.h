// A file to which processes append their counters.
#pragma once

#include <sys/types.h>

#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

class StatsFile {
 public:
  // Opens or creates the file, or throws std::system_error.
  explicit StatsFile(const std::string& path);

  [[nodiscard]] bool IsSameAs(const StatsFile& other) const { return identity_ == other.identity_; }
  // Append writes `line` and a newline in one piece, so that lines of several processes never mix.
  void Append(const std::string& line) const;

 private:
  using Identity = std::pair<dev_t, ino_t>;
  static Identity IdentityOf(int fd);

  std::string path_;
  Descriptor file_;
  Identity identity_;
};

}  // namespace gpussl
