// The lines that `gpussl check` prints.
#pragma once

#include <iostream>
#include <string_view>

#include "batching/commands/cli/commands.h"

namespace gpussl::cli {

class Findings {
 public:
  static void Pass(std::string_view text) { std::cout << "ok    " << text << std::endl; }
  static void Note(std::string_view text) { std::cout << "note  " << text << std::endl; }
  // `text` says what is wrong and what to do about it.
  void Fail(std::string_view text) {
    std::cout << "FAIL  " << text << std::endl;
    failed_ = true;
  }

  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] int exit_status() const { return failed_ ? kExitFailure : 0; }

 private:
  bool failed_ = false;
};

}  // namespace gpussl::cli
