#include "batching/payloads/operations.h"

#include <algorithm>
#include <array>

#include "batching/payloads/key_message.h"

namespace gpussl::payloads {
namespace {

using bulk::Op;
using Message = gpussl_message;

constexpr uint64_t kLongestPlaintext = 1 << 14;  // These two are TLS's limits.
constexpr uint64_t kLongestRecord = bulk::kRecordHeader + kLongestPlaintext + 2048;

const char* AnyLength(const Message& /*message*/) { return nullptr; }

const char* CbcPlaintext(const Message& message) {
  return message.padding != GPUSSL_PADDING_NONE || message.input_length % bulk::kAesBlock == 0
             ? nullptr
             : "the input is not whole blocks of 16 bytes";
}

const char* CbcCiphertext(const Message& message) {
  if (message.padding != GPUSSL_PADDING_NONE && message.input_length == 0) {
    return "a padded ciphertext is never empty";
  }
  return CbcPlaintext({.input_length = message.input_length});
}

// The MAC would be that of the empty key.
const char* MacKeyInItsField(const Message& message) {
  return message.mac_key_length == 0 && message.key_length != 0
             ? "mac_key_length is 0 and key_length is not: an HMAC's key goes in mac_key_offset "
               "and mac_key_length"
             : nullptr;
}

const char* RecordPlaintext(const Message& message) {
  if (message.input_length > kLongestPlaintext) return "a record holds at most 16384 bytes";
  return message.tls_version == 0x0302 || message.tls_version == 0x0303
             ? nullptr
             : "tls_version must be 0x0302 or 0x0303";
}

const char* WholeRecord(const Message& message) {
  constexpr uint64_t kAround = bulk::kRecordPrefix + bulk::kSha1Digest;
  const uint64_t length = message.input_length;
  return length > kAround && length <= kLongestRecord && (length - kAround) % bulk::kAesBlock == 0
             ? nullptr
             : "no encrypt-then-MAC record has that length";
}

template <auto kOwnCheck, bool kPads = false>
const char* WhyNotBulk(const Message& message, const EngineKey* /*key*/) {
  const Operation& operation = OperationOf(message);
  const bool padded = kPads && message.padding == GPUSSL_PADDING_PKCS7;
  if (message.padding != GPUSSL_PADDING_NONE && !padded) {
    return "that padding is not for this operation";
  }
  if (operation.uses_aes && message.key_length != 16 && message.key_length != 24 &&
      message.key_length != 32) {
    return "an AES key has 16, 24 or 32 bytes";
  }
  if (operation.mac != GPUSSL_DIGEST_NONE && message.digest != GPUSSL_DIGEST_NONE &&
      message.digest != operation.mac) {
    return "the digest field names a hash that this operation's MAC does not use";
  }
  return kOwnCheck(message);
}

uint64_t BulkOutputSize(const Message& message, const EngineKey* /*key*/) {
  return bulk::OutputBytes(OperationOf(message).kernel, message.input_length, Finishes(message));
}

void AddBulkCost(const Message& message, const EngineKey* /*key*/, const Speeds& speeds,
                 Cost& sum) {
  constexpr double kMessageNs = 300;
  constexpr double kParallelNs = 0.2;  // For a byte, with AES-NI.
  const Op kernel = OperationOf(message).kernel;
  const auto bytes = static_cast<double>(message.input_length);
  const double core = kMessageNs + bytes * (bulk::IsSerial(kernel) ? speeds.core_ns : kParallelNs);
  const double thread = bytes * speeds.thread_ns;
  sum.Add({.messages = 1,
           .weight = WeightOf(message, kBulkFamily),
           .bytes = bytes,
           .core_ns = core,
           .thread_ns = thread,
           .longest_core_ns = core,
           .latency_ns = thread * bulk::LoneThreadShare(kernel) * (1.0 / 48)});
}

// A GPU is as quick as a core even for one operation, so its latency is left out.
void AddKeyCost(const Message& /*message*/, const EngineKey* key, const Speeds& speeds, Cost& sum) {
  // What takes a core a nanosecond costs the device about as much as this many bytes of AES.
  constexpr double kBytesOfAesForANs = 0.11;
  const Scheme& scheme = key->scheme();
  const auto core = static_cast<double>(scheme.nominal_cost.count());
  sum.Add({.messages = 1,
           .weight = kKeyWeight,
           .core_ns = core,
           .thread_ns = core * kBytesOfAesForANs * speeds.thread_ns,
           .longest_core_ns = core,
           .first_scheme = &scheme});
}

// Longer serial pieces would keep a lane from other work for too long.
constexpr uint32_t LongestPiece(Op kernel, bool uses_aes) {
  if (!bulk::IsSerial(kernel)) return UINT32_MAX;
  return uses_aes ? 64 << 10 : 256 << 10;
}

constexpr Operation Bulk(gpussl_operation id, Op kernel, auto why_not, bool uses_aes,
                         gpussl_digest mac = GPUSSL_DIGEST_NONE) {
  return {.id = id,
          .algorithm = uses_aes ? kAes : kHmac,
          .why_not = why_not,
          .output_size = BulkOutputSize,
          .add_cost = AddBulkCost,
          .on_cpu = FinishBulkOnCpu,
          .kernel = kernel,
          .uses_aes = uses_aes,
          .mac = mac,
          .longest_piece = LongestPiece(kernel, uses_aes)};
}

constexpr Operation Cipher(gpussl_operation id, Op kernel, auto why_not) {
  return Bulk(id, kernel, why_not, /*uses_aes=*/true);
}
constexpr Operation Record(gpussl_operation id, Op kernel, auto why_not) {
  return Bulk(id, kernel, why_not, /*uses_aes=*/true, GPUSSL_DIGEST_SHA1);
}
constexpr Operation Hmac(gpussl_operation id, Op kernel, gpussl_digest digest) {
  return Bulk(id, kernel, WhyNotBulk<MacKeyInItsField>, /*uses_aes=*/false, digest);
}
constexpr Operation WithKey(gpussl_operation id) {
  return {.id = id,
          .uses_private_key = true,
          .why_not = WhyNotWithKey,
          .output_size = OutputSizeWithKey,
          .add_cost = AddKeyCost,
          .on_cpu = FinishWithTwin};
}

constexpr std::array kTable = {
    Cipher(GPUSSL_AES_CBC_ENCRYPT, Op::kCbcEncrypt, WhyNotBulk<CbcPlaintext, /*kPads=*/true>),
    Cipher(GPUSSL_AES_CBC_DECRYPT, Op::kCbcDecrypt, WhyNotBulk<CbcCiphertext, /*kPads=*/true>),
    Cipher(GPUSSL_AES_CTR, Op::kCtr, WhyNotBulk<AnyLength>),
    Cipher(GPUSSL_AES_CFB_ENCRYPT, Op::kCfbEncrypt, WhyNotBulk<AnyLength>),
    Cipher(GPUSSL_AES_CFB_DECRYPT, Op::kCfbDecrypt, WhyNotBulk<AnyLength>),
    Cipher(GPUSSL_AES_OFB, Op::kOfb, WhyNotBulk<AnyLength>),
    Hmac(GPUSSL_HMAC_SHA1, Op::kHmac, GPUSSL_DIGEST_SHA1),
    Record(GPUSSL_SEAL_MAC_THEN_ENCRYPT, Op::kSealMacFirst, WhyNotBulk<RecordPlaintext>),
    Record(GPUSSL_SEAL_ENCRYPT_THEN_MAC, Op::kSealMacLast, WhyNotBulk<RecordPlaintext>),
    Record(GPUSSL_OPEN_ENCRYPT_THEN_MAC, Op::kOpen, WhyNotBulk<WholeRecord>),
    WithKey(GPUSSL_SIGN),
    WithKey(GPUSSL_RSA_DECRYPT),
    Hmac(GPUSSL_HMAC_SHA256, Op::kHmacSha256, GPUSSL_DIGEST_SHA256),
    WithKey(GPUSSL_SIGN_MESSAGE),
};
static_assert(std::ranges::all_of(kTable, [](const Operation& row) {
  return &row == &kTable.at(row.id - 1);
}));

}  // namespace

constinit const std::span<const Operation> kOperations = kTable;

}  // namespace gpussl::payloads
