// What the layers above hand to the AES and HMAC kernels. "Bulk" stands for both throughout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

inline constexpr uint32_t kAesBlock = 16;
inline constexpr uint32_t kSha1Block = 64;  // And that of every other hash here.
inline constexpr uint32_t kSha1Digest = 20;
inline constexpr uint32_t kSha256Digest = 32;
inline constexpr uint32_t kRecordHeader = 5;                          // Type, version and length.
inline constexpr uint32_t kRecordPrefix = kRecordHeader + kAesBlock;  // With the IV.

// The values are part of the channel's format: add at the end. The serial kernel's threads take
// their tasks in this order, so the slowest come first.
enum class Op : uint8_t {
  kSealMacFirst,  // A TLS 1.1 or 1.2 record, MAC-then-encrypt.
  kSealMacLast,   // The same, encrypt-then-MAC.
  kCbcEncrypt,
  kCfbEncrypt,
  kOfb,
  kHmac,
  kOpen,  // An encrypt-then-MAC record: one thread checks it, and then many decrypt it.
  kCbcDecrypt,
  kCfbDecrypt,
  kCtr,
  kHmacSha256,
};

// One thread does all of a serial operation. A parallel one is spread over threads.
GPUSSL_PORTABLE constexpr bool IsParallel(Op op) {
  return op == Op::kOpen || op == Op::kCbcDecrypt || op == Op::kCfbDecrypt || op == Op::kCtr;
}
GPUSSL_PORTABLE constexpr bool IsSerial(Op op) { return op == Op::kOpen || !IsParallel(op); }
GPUSSL_PORTABLE constexpr bool IsRecord(Op op) {
  return op == Op::kSealMacFirst || op == Op::kSealMacLast || op == Op::kOpen;
}

// LoneThreadShare is the time of an operation's own thread, in 48ths of CBC encryption's.
constexpr int LoneThreadShare(Op op) {
  if (op == Op::kHmacSha256) return 16;
  return op == Op::kHmac || op == Op::kOpen ? 8 : IsSerial(op) ? 48 : 0;
}

// The state between two pieces of a message: an IV's bytes, or SHA-1's five words. It is secret.
struct Chain {
  uint32_t word[5];
};

// The words of a longer hash's state that follow a Chain's, which the channel's format has fixed.
struct ChainTail {
  uint32_t word[3];
};

enum class Hash : uint32_t { kNone, kSha1, kSha256 };

// Secret. A length of 0 means that there is no such key.
struct alignas(16) KeyMaterial {
  uint32_t aes[8];
  uint32_t mac[kSha1Block / 4];  // Hashed if it was longer, and padded with zeros.
  uint32_t aes_bytes;
  Hash hash;  // Of the MAC.
};

enum class Verdict : uint8_t { kGood, kBadPadding, kBadRecord };

// A message, or a piece of one. A piece that is not the last is whole blocks of AES or the hash.
struct alignas(16) Task {
  Chain chain;
  ChainTail tail;
  uint32_t length;    // Of the input.
  uint64_t position;  // HMAC: the bytes before this piece. Records: the sequence number.
  const uint8_t* input;
  uint8_t* output;
  uint32_t key;  // An index into the launch's keys.
  uint16_t version;
  uint8_t content_type;
  Op op;
  bool resumes;   // HMAC: start from `chain`. Unless it also finishes, it then needs no key.
  bool finishes;  // CBC: add or check PKCS#7 padding. HMAC: write the MAC.
  Verdict verdict;
};

struct Ending {
  uint32_t length;  // Of the output, without padding that has been checked. 0 unless kGood.
  Verdict verdict;
};

// Results cross the bus one by one, so they are kept to 32 bytes.
struct alignas(16) Result {
  Chain chain;
  union {
    Ending end;
    ChainTail tail;  // Instead, if the task writes nothing because its hash goes on.
  };
};

// OutputBytes is how much an operation writes. The input of kOpen is longer than kRecordPrefix
// and a MAC.
GPUSSL_PORTABLE constexpr uint64_t OutputBytes(Op op, uint64_t length, bool finishes) {
  const uint64_t padded = (length | (kAesBlock - 1)) + 1;
  switch (op) {
    case Op::kSealMacFirst:
      return kRecordPrefix + ((length + kSha1Digest) | (kAesBlock - 1)) + 1;
    case Op::kSealMacLast:
      return kRecordPrefix + padded + kSha1Digest;
    case Op::kOpen:
      return length - kRecordPrefix - kSha1Digest;
    case Op::kHmac:
      return finishes ? kSha1Digest : 0;
    case Op::kHmacSha256:
      return finishes ? kSha256Digest : 0;
    case Op::kCbcEncrypt:
      return finishes ? padded : length;
    default:
      return length;
  }
}

GPUSSL_PORTABLE constexpr uint32_t OutputBytes(const Task& task) {
  return static_cast<uint32_t>(OutputBytes(task.op, task.length, task.finishes));
}

// One thread of the parallel kernel takes a unit of this many bytes.
inline constexpr uint32_t kUnitBytes = 128;

GPUSSL_PORTABLE constexpr uint32_t UnitsOf(const Task& task) {
  return IsParallel(task.op) ? (OutputBytes(task) + kUnitBytes - 1) / kUnitBytes : 0;
}

// A copy between two kinds of memory. Both ends are equally far from a multiple of 16.
struct Move {
  const uint8_t* from;
  uint8_t* to;
  size_t bytes;
};

// Of one launch.
struct Counts {
  uint32_t tasks = 0;
  uint32_t keys = 0;
  uint32_t serial_tasks = 0;
  uint32_t units = 0;
};

inline constexpr int kTaskIndexBits = 14;
inline constexpr uint32_t kMaxTasks = 1U << kTaskIndexBits;  // In one launch.

}  // namespace gpussl::bulk
