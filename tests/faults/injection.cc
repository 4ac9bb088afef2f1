#include "tests/faults/injection.h"

#include <execinfo.h>
#include <gtest/gtest.h>
#include <openssl/async.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <utility>

#include "batching/common/system/descriptor.h"
#include "batching/common/system/files.h"
#include "tests/support/each_device.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gpussl::test {
namespace {

// Without optimisation, a container reaches operator new through several frames.
constexpr size_t kDepth = kSanitized ? 8 : 5;
using Place = std::array<void*, kDepth>;

// What the children of one ForEachPlace share. They all have the same addresses.
struct Record {
  size_t count;
  std::array<Place, 4096> places;
};

Record* record = nullptr;
std::optional<FaultKind> armed;
std::atomic<bool> failed = false;
thread_local bool spared = false;
thread_local const Exposed* exposed = nullptr;

// ASan cannot tidy up after an exception on the stack of an ASYNC job, and would report what it
// left.
void ForgetFramesUpToTheTest() {
#ifdef __SANITIZE_ADDRESS__
  const char* const here = static_cast<const char*>(__builtin_frame_address(0));
  if (ASYNC_get_current_job() != nullptr) {
    __asan_unpoison_memory_region(here, reinterpret_cast<const char*>(exposed) - here);
  }
#endif
}

[[noreturn]] void RunChild(FaultKind kind, const Scenario& scenario, const Descriptor& said) {
  dup2(said.get(), STDERR_FILENO);
  alarm(120);
  spared = true;
  armed = kind;
  int status = 0;
  try {
    scenario();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  std::exit(status);  // Under ASan, this looks for leaks.
}

}  // namespace

bool Fails(FaultKind kind) {
  if (armed != kind || spared || failed) return false;
  spared = true;  // The unwinder allocates.
  Place place = {};
  backtrace(place.data(), kDepth);
  spared = false;
  const std::span seen = std::span(record->places).first(std::atomic_ref(record->count).load());
  if (std::ranges::count(seen, place) != 0 || failed.exchange(true)) return false;
  record->places.at(seen.size()) = place;
  ++std::atomic_ref(record->count);
  ForgetFramesUpToTheTest();
  return true;
}

bool HasFailed() { return failed; }

Exposed::Exposed() {
  spared = false;
  exposed = this;
}
Exposed::~Exposed() { spared = true; }

int ForEachPlace(FaultKind kind, std::initializer_list<Scenario> scenarios) {
  record = static_cast<Record*>(
      mmap(nullptr, sizeof(Record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Place first = {};
  backtrace(first.data(), kDepth);  // Loads the unwinder, at one address for all.
  for (const Scenario* scenario = scenarios.begin(); scenario != scenarios.end();) {
    const size_t before = record->count;
    const Descriptor said(memfd_create("said", 0), "memfd_create");
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) RunChild(kind, *scenario, said);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << "with failure " << before << ", at the place below. The child said:\n"
                         << ReadFile("/proc/self/fd/" + std::to_string(said.get()), 1 << 20);
    if (status != 0) backtrace_symbols_fd(record->places[before].data(), kDepth, STDOUT_FILENO);
    if (record->count == before) ++scenario;
  }
  std::printf("%zu places\n", record->count);
  return static_cast<int>(record->count);
}

}  // namespace gpussl::test
