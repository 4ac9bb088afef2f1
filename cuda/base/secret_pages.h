// Host memory for large tables of secrets.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <new>
#include <type_traits>

#include "cuda/base/wiped.h"

namespace gpussl {

// SecretBytes start as zeros. A page costs memory only once it is touched, is left out of core
// dumps, reads as zeros in a forked child, and goes back to the kernel with its owner.
class SecretBytes {
 public:
  explicit SecretBytes(size_t size)
      : size_(size),
        pages_(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
    madvise(pages_, size, MADV_DONTDUMP);
    madvise(pages_, size, MADV_WIPEONFORK);
  }
  SecretBytes(const SecretBytes&) = delete;
  SecretBytes& operator=(const SecretBytes&) = delete;
  ~SecretBytes() { munmap(pages_, size_); }

  [[nodiscard]] uint8_t* data() const { return static_cast<uint8_t*>(pages_); }

 private:
  const size_t size_;
  void* const pages_;
};

// SecretPages holds a T in SecretBytes.
template <typename T>
class SecretPages {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  T& operator*() const { return *operator->(); }
  T* operator->() const { return reinterpret_cast<T*>(bytes_.data()); }

 private:
  SecretBytes bytes_{sizeof(T)};
};

}  // namespace gpussl
