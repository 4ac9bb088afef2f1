// The table of operations. The queue, the lanes and the CPU's share know an operation only by its
// row here.
#pragma once

#include <gpussl/gpussl.h>

#include <span>

#include "batching/common/stats/counters.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/payloads/cost.h"
#include "batching/payloads/family.h"
#include "cuda/bulk/task.h"

namespace gpussl::payloads {

class Progress;
class EngineKey;

// A thread keeps one from message to message. It is made at its first use.
using CipherContext = OsslPtr<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

using Costs = std::array<Cost, kFamilies>;

// The key is null unless the operation uses one. Only why_not takes a descriptor that may be wrong.
struct Operation {
  gpussl_operation id;
  bool uses_private_key = false;
  Algorithm algorithm = {};  // Under which it is counted, unless a private key decides that.
  // why_not returns what is wrong with a descriptor, its offsets aside, or null.
  const char* (*why_not)(const gpussl_message&, const EngineKey*);
  uint64_t (*output_size)(const gpussl_message&, const EngineKey*);
  void (*add_cost)(const gpussl_message&, const EngineKey*, const Speeds&, Cost& sum);
  // on_cpu finishes a message and writes its result. It returns false if the input was unusable.
  bool (*on_cpu)(Progress&, CipherContext&);

  // How the bulk family stages it.
  bulk::Op kernel = {};
  bool uses_aes = false;
  gpussl_digest mac = GPUSSL_DIGEST_NONE;
  uint32_t longest_piece = UINT32_MAX;
};

extern const std::span<const Operation> kOperations;  // By id, from 1.

inline bool IsKnown(const gpussl_message& message) {
  return message.operation != 0 && message.operation <= kOperations.size();
}
inline const Operation& OperationOf(const gpussl_message& message) {
  return kOperations[message.operation - 1];
}

inline Family FamilyOf(const gpussl_message& message) {
  return OperationOf(message).uses_private_key ? FamilyOfHandle(message.private_key) : kBulkFamily;
}

// Payloads are cut into slices by weight, which stands for about as many bytes of AES.
inline constexpr uint64_t kKeyWeight = 128 << 10;  // Of a message for a private key.

// WeightOf is 0 for a message of another family.
inline uint64_t WeightOf(const gpussl_message& message, Family family) {
  constexpr uint64_t kDescriptorWeight = 512;
  if (FamilyOf(message) != family) return 0;
  return family == kBulkFamily ? message.input_length + kDescriptorWeight : kKeyWeight;
}

// Finishes is bulk::Task::finishes for a message's last piece.
inline bool Finishes(const gpussl_message& message) {
  return OperationOf(message).mac != GPUSSL_DIGEST_NONE || message.padding == GPUSSL_PADDING_PKCS7;
}

}  // namespace gpussl::payloads
