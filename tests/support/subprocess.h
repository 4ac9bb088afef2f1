// A child program that ends with its owner.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "batching/common/system/descriptor.h"

namespace gpussl::test {

class Subprocess {
 public:
  // `variables`, each NAME=value, are added to the environment. The child's standard output and
  // error come through ReadLine.
  explicit Subprocess(std::vector<std::string> arguments, std::vector<std::string> variables = {});
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  std::optional<std::string> ReadLine();
  // ReadUntil returns the first line that contains `text`, or throws with all that it read.
  std::string ReadUntil(const std::string& text);
  std::string ReadAll();
  // Wait returns the exit status, or 128 plus the signal.
  int Wait();

 private:
  pid_t pid_ = 0;
  Descriptor output_;
  std::string unread_;
};

}  // namespace gpussl::test
