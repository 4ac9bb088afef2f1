// Host memory for large tables of secrets.
#pragma once

#include <sys/mman.h>

#include <new>
#include <type_traits>

#include "cuda/wiped.h"

namespace gpussl {

// SecretPages holds a T that starts as zeros. A page costs memory only once it is touched, is left
// out of core dumps, reads as zeros in a forked child, and goes back to the kernel with its owner.
template <typename T>
class SecretPages {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  SecretPages()
      : pages_(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
    madvise(pages_, sizeof(T), MADV_DONTDUMP);
    madvise(pages_, sizeof(T), MADV_WIPEONFORK);
  }
  SecretPages(const SecretPages&) = delete;
  SecretPages& operator=(const SecretPages&) = delete;
  ~SecretPages() { munmap(pages_, sizeof(T)); }

  T& operator*() const { return *static_cast<T*>(pages_); }
  T* operator->() const { return static_cast<T*>(pages_); }

 private:
  void* const pages_;
};

}  // namespace gpussl
