#include "cuda/emulator/fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

// The sanitizers would take each jump for an exception that unwinds the stack.
#define GPUSSL_JUMPS __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

namespace gpussl {
namespace {

constexpr size_t kGuardBytes = size_t{64} << 10;  // A whole page at every page size.
constexpr size_t kStackBytes = size_t{64} << 10;
constexpr size_t kStride = kGuardBytes + kStackBytes;

struct Birth {
  Fibers* fibers;
  int index;
};
thread_local Birth birth;  // makecontext cannot pass a pointer.

[[noreturn]] GPUSSL_JUMPS void Jump(void** registers) { __builtin_longjmp(registers, 1); }

GPUSSL_JUMPS void Enter(void** registers, const ucontext_t* context) {
  if (__builtin_setjmp(registers) == 0) setcontext(context);
}

}  // namespace

Fibers::Fibers(int capacity)
    : capacity_(capacity),
      contexts_(capacity + 1),
      stacks_(static_cast<std::byte*>(mmap(nullptr, kStride * capacity, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (stacks_ == MAP_FAILED) throw std::bad_alloc();
  madvise(stacks_, kStride * capacity, MADV_DONTDUMP);
  for (int index = 0; index < capacity; ++index) Create(index);
}

Fibers::~Fibers() {
  // Frames that never returned would leave their marks to the next user of these addresses.
  ASAN_UNPOISON_MEMORY_REGION(stacks_, kStride * capacity_);
  munmap(stacks_, kStride * capacity_);
}

void Fibers::Create(int index) {
  std::byte* const guard = stacks_ + kStride * index;
  mprotect(guard, kGuardBytes, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = guard + kGuardBytes;
  // Staggered tops keep the stacks from sharing a few cache sets.
  context.uc_stack.ss_size = kStackBytes - static_cast<size_t>(index) * 1088 % 16384;
  context.uc_link = nullptr;
  makecontext(&context, Main, 0);
  birth = {this, index};
  Enter(contexts_[capacity_].registers, &context);
}

void Fibers::Main() {
  const auto [fibers, index] = birth;
  fibers->Switch(index, fibers->capacity_);
  for (;;) {
    (*fibers->body_)(index);
    fibers->Switch(index, index + 1 < fibers->count_ ? index + 1 : fibers->capacity_);
  }
}

void Fibers::Run(int count, const std::function<void(int)>& body) {
  count_ = count;
  body_ = &body;
  Switch(capacity_, 0);
}

GPUSSL_JUMPS void Fibers::Switch(int from, int to) {
  if (__builtin_setjmp(contexts_[from].registers) == 0) Jump(contexts_[to].registers);
}

}  // namespace gpussl
