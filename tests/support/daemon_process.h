// A running `gpussl serve` on a socket of its own.
#pragma once

#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <string>

#include "tests/support/context.h"
#include "tests/support/subprocess.h"

namespace gpussl::test {

class DaemonProcess {
 public:
  explicit DaemonProcess(std::string device, const std::filesystem::path& build = BuildDirectory())
      : device_(std::move(device)), program_(build / "gpussl") {}

  [[nodiscard]] std::string socket() const { return directory_ / "gpussl.sock"; }
  [[nodiscard]] const std::string& program() const { return program_; }
  [[nodiscard]] Subprocess& process() { return process_.value(); }

  void Start(std::vector<std::string> options = {}) {
    options.insert(options.begin(), {"serve", "--device", device_});
    process_.emplace(Command(std::move(options)));
    process_->ReadUntil("serving");
  }
  void Signal(int signal) { kill(process().pid(), signal); }
  void Pause() {
    Signal(SIGSTOP);
    siginfo_t stopped = {};
    waitid(P_PID, process().pid(), &stopped, WSTOPPED);
  }

  [[nodiscard]] std::string Status(const std::string& form = "--json") const {
    return Subprocess(Command({"status", form})).ReadAll();
  }

  [[nodiscard]] std::vector<std::string> Command(std::vector<std::string> words) const {
    words.insert(words.begin(), program_);
    words.insert(words.end(), {"--socket", socket()});
    return words;
  }

 private:
  const std::string device_, program_;
  const TemporaryDirectory directory_;
  std::optional<Subprocess> process_;
};

}  // namespace gpussl::test
