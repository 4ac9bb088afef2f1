#include "batching/commands/cli/standard_streams.h"

#include <fcntl.h>

#include <csignal>
#include <cstdio>
#include <ext/stdio_sync_filebuf.h>
#include <iostream>

#include "batching/commands/cli/commands.h"
#include "batching/common/system/outlet.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {
namespace {

constexpr size_t kLongestWholeOutput = 4 << 20;

// A file must not get the number of a stream that is closed. Its stand-in fails as that would.
void OccupyClosedStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// Nothing follows a failure, so the output has no gap.
ssize_t WriteWhole(void* cookie, const char* bytes, size_t size) {
  std::string& failure = *static_cast<std::string*>(cookie);
  if (!failure.empty()) return 0;
  try {
    Outlet outlet(STDOUT_FILENO, "standard output");
    outlet.Write({bytes, size});
    outlet.Commit();
    return static_cast<ssize_t>(size);
  } catch (const std::exception& error) {
    failure = error.what();
    return 0;
  }
}

}  // namespace

int WithCheckedOutput(const std::function<int()>& body) {
  OccupyClosedStreams();
  std::signal(SIGXFSZ, SIG_IGN);
  // These last as long as the streams do, which is past the destructors.
  static auto* const failure = new std::string;
  static char buffer[kLongestWholeOutput];
  FILE* const checked = fopencookie(failure, "w", {.write = WriteWhole});
  if (checked == nullptr) return kExitFailure;
  std::setvbuf(checked, buffer, isatty(STDOUT_FILENO) == 1 ? _IOLBF : _IOFBF, sizeof(buffer));
  stdout = checked;
  std::cout.rdbuf(new __gnu_cxx::stdio_sync_filebuf<char>(checked));

  const int status = body();
  std::fflush(stdout);
  if (failure->empty()) return status;
  Say(*failure + (status == 0 ? "; all else was done" : ""));
  return status != 0 ? status : kExitFailure;
}

}  // namespace gpussl::cli
