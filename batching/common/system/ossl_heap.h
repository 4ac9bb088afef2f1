// Memory for what hangs on one of the program's OpenSSL objects.
#pragma once

#include <openssl/crypto.h>

#include <atomic>
#include <cstdint>
#include <new>

namespace gpussl {

// Some programs put OpenSSL's heap in memory that their forked workers share, and let any worker
// use any object. So an InOpenSslHeap may point only to others of its kind, and to what existed
// when the provider was loaded, which has the same address in every worker.
struct InOpenSslHeap {
  static void* operator new(size_t size) {
    void* const memory = OPENSSL_zalloc(size);
    return memory != nullptr ? memory : throw std::bad_alloc();
  }
  static void operator delete(void* memory) { OPENSSL_free(memory); }
};

// UniqueNumber is never 0, and never repeats among the processes that share OpenSSL's heap, if it
// was first called before they were forked.
inline uint64_t UniqueNumber() {
  struct Counter : InOpenSslHeap {
    std::atomic<uint64_t> last = 0;
  };
  static Counter* const counter = new Counter;
  return counter->last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace gpussl
