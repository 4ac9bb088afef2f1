// A home for the second copy of a key that the program keeps in OpenSSL's secure heap.
#pragma once

#include <openssl/rsa.h>

#include <cstddef>
#include <memory>

#include "batching/common/system/ossl_heap.h"

namespace gpussl {

// A key that is read from a file is the default provider's, and gpussl gets a copy. The secure heap
// is sized for the program's keys alone, so the copy lies in pages of our own that are locked and
// left out of core dumps in the same way.
class LockedNumbers : public InOpenSslHeap {
 public:
  // Prepare gets the first pages if there is a secure heap, before any sandbox is in force.
  static void Prepare();

  // The constructor moves the digits of the key's secret numbers, or throws. The result must last
  // as long as they are used. `earlier` is kept alive with it.
  LockedNumbers(RSA* key, std::unique_ptr<LockedNumbers>&& earlier);
  LockedNumbers(const LockedNumbers&) = delete;
  LockedNumbers& operator=(const LockedNumbers&) = delete;
  ~LockedNumbers();

 private:
  size_t bytes_ = 0;
  void* digits_ = nullptr;
  std::unique_ptr<LockedNumbers> earlier_;
};

}  // namespace gpussl
