// The kernels' tasks, done by OpenSSL on the CPU.
#pragma once

#include <span>

#include "batching/common/system/ossl_ptr.h"
#include "batching/payloads/progress.h"

namespace gpussl::payloads {

// A CpuBulk belongs to one thread. Its methods throw std::bad_alloc.
class CpuBulk {
 public:
  // Run gives the bytes and the result that the device would.
  [[nodiscard]] bulk::Result Run(const bulk::Task& task, const bulk::KeyMaterial& key);

 private:
  // Cipher runs task.op from task.chain, and returns the chain that follows.
  bulk::Chain Cipher(const bulk::Task& task, const bulk::KeyMaterial& key);
  bulk::Chain EncryptPadded(bulk::Task task, const bulk::KeyMaterial& key);
  void Seal(const bulk::Task& task, const bulk::KeyMaterial& key);
  bulk::Verdict Open(const bulk::Task& task, const bulk::KeyMaterial& key);

  OsslPtr<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_;  // Made at its first use.
};

// FinishBulkOnCpu is an Operation's on_cpu. It throws DeviceError for data on the device.
bool FinishBulkOnCpu(Progress& message, CpuBulk& cpu);

// FillMacKey puts a MAC key, of any length, into zeros.
void FillMacKey(gpussl_digest digest, std::span<const uint8_t> bytes, bulk::KeyMaterial& key);

}  // namespace gpussl::payloads
