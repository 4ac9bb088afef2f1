#include "tests/support/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <stdexcept>

namespace gpussl::test {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Subprocess::Subprocess(std::vector<std::string> arguments, std::vector<std::string> variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) ThrowErrno("pipe2");
  output_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, childs_end.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, childs_end.get(), STDERR_FILENO);
  errno = posix_spawnp(&pid_, arguments.at(0).c_str(), &actions, nullptr,
                       Pointers(arguments).data(), Pointers(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (pid_ == 0) ThrowErrno("starting " + arguments[0]);
}

Subprocess::~Subprocess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  Wait();
}

std::optional<std::string> Subprocess::ReadLine() {
  while (unread_.find('\n') == std::string::npos) {
    std::array<char, 4096> buffer;
    const ssize_t size = read(output_.get(), buffer.data(), buffer.size());
    if (size <= 0) {
      return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
    }
    unread_.append(buffer.data(), size);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::string Subprocess::ReadUntil(const std::string& text) {
  std::string seen;
  while (const std::optional<std::string> line = ReadLine()) {
    if (line->find(text) != std::string::npos) return *line;
    seen.append(*line).append("\n");
  }
  throw std::runtime_error("a child ended without saying \"" + text + "\":\n" + seen);
}

std::string Subprocess::ReadAll() {
  std::string all;
  while (const std::optional<std::string> line = ReadLine()) all.append(*line).append("\n");
  return all;
}

int Subprocess::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace gpussl::test
