// What a descriptor's operation means to the kernels.
#pragma once

#include <gpussl/gpussl.h>

#include "batching/common/stats/counters.h"
#include "cuda/bulk/task.h"

namespace gpussl::api {

constexpr bool IsRsa(const gpussl_message& message) { return message.operation >= GPUSSL_RSA_SIGN; }

inline constexpr bulk::Op kOps[] = {
    bulk::Op::kCbcEncrypt,  bulk::Op::kCbcDecrypt, bulk::Op::kCtr,  bulk::Op::kCfbEncrypt,
    bulk::Op::kCfbDecrypt,  bulk::Op::kOfb,        bulk::Op::kHmac, bulk::Op::kSealMacFirst,
    bulk::Op::kSealMacLast, bulk::Op::kOpen};

// The functions below take a message with a known operation other than RSA.
constexpr bulk::Op OpOf(const gpussl_message& message) {
  return kOps[message.operation - GPUSSL_AES_CBC_ENCRYPT];
}

constexpr bool UsesAes(const gpussl_message& message) {
  return message.operation != GPUSSL_HMAC_SHA1;
}
constexpr bool UsesMac(const gpussl_message& message) {
  return message.operation >= GPUSSL_HMAC_SHA1;
}

// Finishes is bulk::Task::finishes for the last piece.
constexpr bool Finishes(const gpussl_message& message) {
  return UsesMac(message) || message.padding == GPUSSL_PADDING_PKCS7;
}

// Records count as AES.
constexpr Algorithm AlgorithmOf(const gpussl_message& message) {
  return UsesAes(message) ? kAes : kHmac;
}

}  // namespace gpussl::api
