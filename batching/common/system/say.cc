#include "batching/common/system/say.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "batching/common/system/guest.h"

namespace gpussl {
namespace {

std::atomic<bool> is_guest = false;
std::atomic<bool> is_silent = false;
std::atomic<ino_t> first_standard_error = 0;

// A server that redirects standard error to its log opens that for appending.
bool IsStandardErrorForMessages() {
  struct stat now = {};
  return !is_guest ||
         (fstat(STDERR_FILENO, &now) == 0 &&
          (now.st_ino == first_standard_error || (fcntl(STDERR_FILENO, F_GETFL) & O_APPEND) != 0));
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return safe;
}

void WriteWithoutSignals(int fd, std::string_view text) {
  const Guest guest;
  const SignalsBlocked blocked;
  if (write(fd, text.data(), text.size()) >= 0 || (errno != EPIPE && errno != EFBIG)) return;
  sigset_t raised;
  sigemptyset(&raised);
  sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
  const timespec no_wait = {};
  sigtimedwait(&raised, nullptr, &no_wait);
}

void NoteStandardError() {
  struct stat status = {};
  fstat(STDERR_FILENO, &status);
  first_standard_error = status.st_ino;
  is_guest = true;
}

void KeepSilent() { is_silent = true; }

void Say(std::string_view message) {
  if (is_silent || !IsStandardErrorForMessages()) return;
  WriteWithoutSignals(STDERR_FILENO, "gpussl: " + std::string(message) + "\n");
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
