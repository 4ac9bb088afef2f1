// A file to which processes append their counters.
#pragma once

#include <sys/types.h>

#include <string>

#include "batching/common/system/descriptor.h"

namespace gpussl {

class StatsFile {
 public:
  // Opens or creates the file. If that fails, Append tries again.
  explicit StatsFile(const std::string& path);

  // problem says why the file could not be opened, or is empty.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool IsSameAs(const StatsFile& other) const;
  // Append writes `line` and a newline in one piece, so that lines of several processes never mix.
  void Append(const std::string& line) const;

 private:
  using Identity = std::pair<dev_t, ino_t>;
  static Identity IdentityOf(int fd);

  std::string path_, problem_;
  Descriptor file_;  // A StatsFile that has been put to use is never destroyed.
  Identity identity_;
};

}  // namespace gpussl
