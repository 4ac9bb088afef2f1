// The kernels' tasks, done by OpenSSL on the CPU.
#pragma once

#include "batching/common/system/ossl_ptr.h"
#include "cuda/bulk/task.h"

namespace gpussl::api {

// A CpuBulk belongs to one thread. Its methods throw std::bad_alloc.
class CpuBulk {
 public:
  CpuBulk();

  // Run gives the bytes and the result that the device would.
  [[nodiscard]] bulk::Result Run(const bulk::Task& task, const bulk::KeyMaterial& key);

 private:
  // Cipher runs task.op from task.chain, and returns the chain that follows.
  bulk::Chain Cipher(const bulk::Task& task, const bulk::KeyMaterial& key);
  bulk::Chain EncryptPadded(bulk::Task task, const bulk::KeyMaterial& key);
  void Seal(const bulk::Task& task, const bulk::KeyMaterial& key);
  bulk::Verdict Open(const bulk::Task& task, const bulk::KeyMaterial& key);

  const OsslPtr<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_;
};

}  // namespace gpussl::api
