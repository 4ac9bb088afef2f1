// The keys of the kernels' tasks, and the same tasks done by OpenSSL on the CPU.
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>

#include "batching/common/system/private_context.h"
#include "batching/payloads/progress.h"
#include "cuda/bulk/padding.h"

namespace gpussl::payloads {
namespace {

using bulk::kAesBlock;
using bulk::kRecordHeader;
using bulk::kRecordPrefix;
using bulk::kSha1Digest;
using bulk::Op;

void Require(bool ok) {
  if (!ok) throw std::bad_alloc();
}

// An AES mode, with keys of each length.
class Mode {
 public:
  explicit Mode(const std::string& name)
      : aes128_(Fetch("AES-128-" + name)),
        aes192_(Fetch("AES-192-" + name)),
        aes256_(Fetch("AES-256-" + name)) {}

  [[nodiscard]] const EVP_CIPHER* For(uint32_t key_bytes) const {
    if (key_bytes == 16) return aes128_;
    return key_bytes == 24 ? aes192_ : aes256_;
  }

 private:
  // The ciphers are never freed, because a thread may end after OPENSSL_cleanup.
  static const EVP_CIPHER* Fetch(const std::string& name) {
    const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(PrivateContext(), name.c_str(), nullptr);
    Require(cipher != nullptr);
    return cipher;
  }

  const EVP_CIPHER* aes128_;
  const EVP_CIPHER* aes192_;
  const EVP_CIPHER* aes256_;
};

const EVP_CIPHER* CipherFor(Op op, uint32_t key_bytes) {
  static const Mode kCbc("CBC"), kCfb("CFB"), kOfb("OFB"), kCtr("CTR");
  switch (op) {
    case Op::kCfbEncrypt:
    case Op::kCfbDecrypt:
      return kCfb.For(key_bytes);
    case Op::kOfb:
      return kOfb.For(key_bytes);
    case Op::kCtr:
      return kCtr.For(key_bytes);
    default:
      return kCbc.For(key_bytes);
  }
}

// OpenSSL's own HMAC cannot start from a midstate. A Context begins with the state's words.
template <typename Context, auto kInit, auto kUpdate, auto kFinal, size_t kBytes, bulk::Hash kHash>
class Hmac {
 public:
  explicit Hmac(const bulk::KeyMaterial& key) : key_(key) { Start(0x36); }

  static void FillKey(std::span<const uint8_t> bytes, bulk::KeyMaterial& key) {
    key.hash = kHash;
    auto* const block = reinterpret_cast<uint8_t*>(key.mac);
    if (bytes.size() <= sizeof(key.mac)) {
      std::ranges::copy(bytes, block);
      return;
    }
    Wiped<Context> hash;
    kInit(&hash);
    kUpdate(&hash, bytes.data(), bytes.size());
    kFinal(block, &hash);
  }

  bulk::Result Run(const bulk::Task& task) {
    static_assert(offsetof(bulk::Task, tail) == sizeof(bulk::Chain) &&
                  offsetof(bulk::Result, tail) == sizeof(bulk::Chain));
    if (task.resumes) {
      std::memcpy(static_cast<Context*>(&hash_), &task, kBytes);
      const uint64_t bits = 8 * (task.position + SHA_CBLOCK);
      hash_.Nl = static_cast<uint32_t>(bits);
      hash_.Nh = static_cast<uint32_t>(bits >> 32);
    }
    Update(task.input, task.length);
    bulk::Result result = {.end = {kBytes}};
    if (task.finishes) {
      Finish(task.output);
    } else {
      std::memcpy(&result, static_cast<Context*>(&hash_), kBytes);
    }
    return result;
  }

  void Update(const uint8_t* data, size_t length) { kUpdate(&hash_, data, length); }
  void Finish(uint8_t* mac) {
    kFinal(mac, &hash_);
    Start(0x5c);
    Update(mac, kBytes);
    kFinal(mac, &hash_);
  }

 private:
  void Start(uint8_t pad) {
    Wiped<std::array<uint8_t, SHA_CBLOCK>> block;
    std::memcpy(block.data(), key_.mac, block.size());
    for (uint8_t& byte : block) byte ^= pad;
    kInit(&hash_);
    Update(block.data(), block.size());
  }

  const bulk::KeyMaterial& key_;
  Wiped<Context> hash_;
};
using HmacSha1 = Hmac<SHA_CTX, SHA1_Init, SHA1_Update, SHA1_Final, kSha1Digest, bulk::Hash::kSha1>;
using HmacSha256 = Hmac<SHA256_CTX, SHA256_Init, SHA256_Update, SHA256_Final, bulk::kSha256Digest,
                        bulk::Hash::kSha256>;

void PutBigEndian(uint64_t value, uint8_t* to, int bytes) {
  for (int i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(value >> 8 * (bytes - 1 - i));
}

// RecordMac takes the type and version from the start of `record`.
void RecordMac(const bulk::KeyMaterial& key, uint64_t sequence, const uint8_t* record,
               std::span<const uint8_t> covered, uint8_t* mac) {
  std::array<uint8_t, 13> header;
  PutBigEndian(sequence, header.data(), 8);
  std::copy_n(record, 3, &header[8]);
  PutBigEndian(covered.size(), &header[11], 2);
  HmacSha1 hmac(key);
  hmac.Update(header.data(), header.size());
  hmac.Update(covered.data(), covered.size());
  hmac.Finish(mac);
}

// Cipher runs task.op from task.chain, and returns the chain that follows.
bulk::Chain Cipher(CipherContext& own, const bulk::Task& task, const bulk::KeyMaterial& key) {
  if (!own) own.reset(EVP_CIPHER_CTX_new());
  EVP_CIPHER_CTX* const context = own.get();
  Require(context != nullptr);
  const EVP_CIPHER* const cipher = CipherFor(task.op, key.aes_bytes);
  const bool decrypts = task.op == Op::kCbcDecrypt || task.op == Op::kCfbDecrypt;
  bulk::Chain chain = task.chain;
  auto* const iv = reinterpret_cast<uint8_t*>(chain.word);
  // To name the cipher that the context already has would make it start anew.
  const EVP_CIPHER* const change = cipher != EVP_CIPHER_CTX_get0_cipher(context) ? cipher : nullptr;
  const auto* const key_bytes = reinterpret_cast<const uint8_t*>(key.aes);
  Require(EVP_CipherInit_ex2(context, change, key_bytes, iv, decrypts ? 0 : 1, nullptr) == 1);
  if (task.length != 0) Require(EVP_Cipher(context, task.output, task.input, task.length) > 0);
  Require(EVP_CIPHER_CTX_get_updated_iv(context, iv, kAesBlock) == 1);
  return chain;
}

bulk::Chain EncryptPadded(CipherContext& own, bulk::Task task, const bulk::KeyMaterial& key) {
  const uint32_t extra = task.length % kAesBlock;
  task.length -= extra;
  Wiped<std::array<uint8_t, kAesBlock>> last;
  last.fill(static_cast<uint8_t>(kAesBlock - extra));
  std::copy_n(task.input + task.length, extra, last.begin());
  return Cipher(own,
                {.chain = Cipher(own, task, key),
                 .length = kAesBlock,
                 .input = last.data(),
                 .output = task.output + task.length,
                 .op = Op::kCbcEncrypt},
                key);
}

void Seal(CipherContext& own, const bulk::Task& task, const bulk::KeyMaterial& key) {
  const bool mac_first = task.op == Op::kSealMacFirst;
  uint8_t* const record = task.output;
  uint8_t* const body = record + kRecordPrefix;
  const uint32_t size = bulk::OutputBytes(task);
  uint8_t* const body_end = record + size - (mac_first ? 0 : kSha1Digest);
  if (task.length != 0) std::memmove(body, task.input, task.length);
  record[0] = task.content_type;
  PutBigEndian(task.version, record + 1, 2);
  PutBigEndian(size - kRecordHeader, record + 3, 2);
  std::memcpy(record + kRecordHeader, task.chain.word, kAesBlock);

  if (mac_first) RecordMac(key, task.position, record, {body, task.length}, body + task.length);
  uint8_t* const padding = body + task.length + (mac_first ? kSha1Digest : 0);
  std::fill(padding, body_end, static_cast<uint8_t>(body_end - padding - 1));
  Cipher(own,
         {.chain = task.chain,
          .length = static_cast<uint32_t>(body_end - body),
          .input = body,
          .output = body,
          .op = Op::kCbcEncrypt},
         key);
  if (!mac_first) {
    RecordMac(key, task.position, record, {record + kRecordHeader, body_end}, body_end);
  }
}

bulk::Verdict Open(CipherContext& own, const bulk::Task& task, const bulk::KeyMaterial& key) {
  const uint8_t* const record = task.input;
  const uint8_t* const given = record + task.length - kSha1Digest;
  Wiped<std::array<uint8_t, kSha1Digest>> expected;
  RecordMac(key, task.position, record, {record + kRecordHeader, given}, expected.data());
  bulk::Task body = {.length = bulk::OutputBytes(task),
                     .input = task.output,
                     .output = task.output,
                     .op = Op::kCbcDecrypt};
  if (CRYPTO_memcmp(given, expected.data(), kSha1Digest) != 0 ||
      (record[3] << 8 | record[4]) + kRecordHeader != task.length) {
    std::memset(task.output, 0, body.length);
    return bulk::Verdict::kBadRecord;
  }
  std::memcpy(body.chain.word, record + kRecordHeader, kAesBlock);
  std::memmove(task.output, record + kRecordPrefix, body.length);
  Cipher(own, body, key);
  return bulk::Verdict::kGood;
}

// Run gives the bytes and the result that the device would.
bulk::Result Run(CipherContext& own, const bulk::Task& task, const bulk::KeyMaterial& key) {
  if (task.op == Op::kHmac) return HmacSha1(key).Run(task);
  if (task.op == Op::kHmacSha256) return HmacSha256(key).Run(task);
  bulk::Result result = {.end = {bulk::OutputBytes(task)}};
  if (task.op == Op::kOpen) {
    result.end.verdict = Open(own, task, key);
  } else if (bulk::IsRecord(task.op)) {
    Seal(own, task, key);
  } else if (task.op == Op::kCbcEncrypt && task.finishes) {
    result.chain = EncryptPadded(own, task, key);
  } else {
    result.chain = Cipher(own, task, key);
  }
  return bulk::Unpadded(task, result);
}

}  // namespace

bool FinishBulkOnCpu(Progress& message, CipherContext& cipher) {
  constexpr uint64_t kLongestPiece = 256 << 10;
  if (!message.submission().on_host()) throw DeviceError("the data is on the device");
  Wiped<bulk::KeyMaterial> key;
  message.FillKey(key);
  Wiped<bulk::Task> task;
  while (message.fate() != Fate::kDone) {
    message.NextTask(kLongestPiece, task);
    message.Advance(Run(cipher, task, key));
  }
  return true;
}

void Progress::FillKey(bulk::KeyMaterial& key) const {
  const gpussl_message& from = message();
  const auto* const keys = static_cast<const uint8_t*>(submission_->payload.keys);
  if (operation_->uses_aes) {
    key.aes_bytes = from.key_length;
    std::memcpy(key.aes, keys + from.key_offset, from.key_length);
  }
  if (operation_->mac == GPUSSL_DIGEST_NONE) return;
  const auto fill =
      operation_->mac == GPUSSL_DIGEST_SHA256 ? HmacSha256::FillKey : HmacSha1::FillKey;
  fill({keys + from.mac_key_offset, from.mac_key_length}, key);
}

}  // namespace gpussl::payloads
