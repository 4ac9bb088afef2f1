// The operations in which each block depends on the one before, so that a thread takes a message.
//
// Secret: keys, data and chains. Public: lengths, and whether a record's MAC was right.
#pragma once

#include <cstdint>

#include "cuda/bulk/sha1.h"
#include "cuda/bulk/sha256.h"
#include "cuda/bulk/workspace.h"

namespace gpussl::bulk {

// A BlockReader is one block ahead, so that memory's latency passes during the arithmetic.
class BlockReader {
 public:
  GPUSSL_DEVICE BlockReader(const uint8_t* input, uint32_t length) : at_(input), left_(length) {
    Fetch();
  }

  [[nodiscard]] GPUSSL_DEVICE bool has_whole_block() const { return left_ >= kAesBlock; }
  [[nodiscard]] GPUSSL_DEVICE uint32_t left() const { return left_; }
  // The rest of a block that is not whole is zeros.
  [[nodiscard]] GPUSSL_DEVICE const Block& peek() const { return next_; }

  GPUSSL_DEVICE Block Next() {
    const Block block = next_;
    at_ += kAesBlock;
    left_ -= kAesBlock;
    Fetch();
    return block;
  }

 private:
  GPUSSL_DEVICE void Fetch() { next_ = has_whole_block() ? Load(at_) : LoadPart(at_, left_); }

  const uint8_t* at_;
  uint32_t left_;
  Block next_;
};

// EncryptSerially does CBC and CFB encryption, and OFB.
GPUSSL_DEVICE Chain EncryptSerially(const Task& task, const AesSchedule& key) {
  const bool cbc = task.op == Op::kCbcEncrypt;
  const uint32_t bytes = OutputBytes(task);
  BlockReader reader(task.input, task.length);
  Block chain = IvOf(task.chain);
  GPUSSL_NO_UNROLL
  for (uint32_t at = 0; at < bytes; at += kAesBlock) {
    const uint32_t padding = cbc ? kAesBlock - reader.left() : 0;
    const Block in =
        reader.has_whole_block() ? reader.Next() : FillFrom(reader.peek(), reader.left(), padding);
    const Block encrypted = Encrypt(key, cbc ? chain ^ in : chain);
    const Block out = cbc ? encrypted : encrypted ^ in;
    chain = task.op == Op::kOfb ? encrypted : out;
    if (bytes - at >= kAesBlock) {
      Store(out, task.output + at);
    } else {
      StorePart(out, task.output + at, bytes - at);
    }
  }
  return ChainOf(chain);
}

template <typename H>
GPUSSL_DEVICE HashState Authenticate(const Task& task, const HmacSchedule& key) {
  HashState state = task.resumes ? StateOf(task) : key.inner;
  const uint32_t whole = task.length / kSha1Block * kSha1Block;
  GPUSSL_NO_UNROLL
  for (uint32_t at = 0; at < whole; at += kSha1Block) {
    HashBlock words;
    GPUSSL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const Block bytes = Load(task.input + at + kAesBlock * i);
      GPUSSL_UNROLL
      for (uint32_t j = 0; j < 4; ++j) words.word[4 * i + j] = simt::SwapBytes(bytes.word[j]);
    }
    state = H::Compress(state, words);
  }
  if (!task.finishes) return state;

  HmacStream<H, false> mac(state, kSha1Block + task.position + whole);
  BlockReader reader(task.input + whole, task.length - whole);
  GPUSSL_NO_UNROLL
  while (reader.has_whole_block()) mac.Absorb(reader.Next());
  StoreMac<H>(mac.Finish(reader.peek(), reader.left(), key.outer), task.output);
  return {};
}

// RecordMac starts a MAC with a record's sequence number, type, version and `length`.
GPUSSL_DEVICE HmacStream<Sha1, true> RecordMac(const HmacSchedule& key, uint64_t sequence,
                                               uint32_t type_and_version, uint32_t length) {
  return {key.inner,
          kSha1Block,
          {{static_cast<uint32_t>(sequence >> 56), static_cast<uint32_t>(sequence >> 24),
            static_cast<uint32_t>(sequence << 8) | type_and_version >> 16,
            type_and_version << 16 | length}}};
}

// Seal authenticates, pads and encrypts in one pass, and writes the whole record.
template <bool kMacFirst>
GPUSSL_DEVICE void Seal(const Task& task, const Schedule& key) {
  const uint32_t fragment = OutputBytes(task) - kRecordHeader;
  const uint32_t type_and_version = uint32_t{task.content_type} << 16 | task.version;
  StorePart({{simt::SwapBytes(type_and_version << 8 | fragment >> 8), fragment}}, task.output,
            kRecordHeader);
  HmacStream<Sha1, true> mac = RecordMac(key.mac, task.position, type_and_version,
                                         kMacFirst ? task.length : fragment - kSha1Digest);
  Block chain = IvOf(task.chain);
  Store(chain, task.output + kRecordHeader);
  if constexpr (!kMacFirst) mac.Absorb(chain);

  uint8_t* out = task.output + kRecordPrefix;
  BlockReader reader(task.input, task.length);
  GPUSSL_NO_UNROLL
  for (; reader.has_whole_block(); out += kAesBlock) {
    const Block plain = reader.Next();
    chain = Encrypt(key.aes, chain ^ plain);
    Store(chain, out);
    mac.Absorb(kMacFirst ? plain : chain);
  }

  // Each byte of TLS's padding is one less than their number.
  if constexpr (kMacFirst) {
    // The MAC falls at any offset, so the last blocks are put together in the output.
    uint8_t* const end = task.output + kRecordHeader + fragment;
    uint8_t* const padding = out + reader.left() + kSha1Digest;
    Store(reader.peek(), out);
    StoreMac<Sha1>(mac.Finish(reader.peek(), reader.left(), key.mac.outer), out + reader.left());
    for (uint8_t* at = padding; at != end; ++at) *at = static_cast<uint8_t>(end - padding - 1);
    GPUSSL_NO_UNROLL
    for (; out != end; out += kAesBlock) Store(chain = Encrypt(key.aes, chain ^ Load(out)), out);
  } else {
    const Block last = FillFrom(reader.peek(), reader.left(), kAesBlock - 1 - reader.left());
    Store(chain = Encrypt(key.aes, chain ^ last), out);
    mac.Absorb(chain);
    StoreMac<Sha1>(mac.Finish({}, 0, key.mac.outer), out + kAesBlock);
  }
}

GPUSSL_DEVICE Verdict CheckRecord(const Task& task, const HmacSchedule& key) {
  const uint8_t* const record = task.input;
  const uint32_t covered = task.length - kRecordHeader - kSha1Digest;
  HmacStream<Sha1, true> mac =
      RecordMac(key, task.position, record[0] << 16 | record[1] << 8 | record[2], covered);
  BlockReader reader(record + kRecordHeader, covered);
  GPUSSL_NO_UNROLL
  while (reader.has_whole_block()) mac.Absorb(reader.Next());
  const HashState expected = mac.Finish({}, 0, key.outer);

  const uint8_t* const given = record + kRecordHeader + covered;
  const Block head = Load(given) ^ Block {
    { expected.word[0], expected.word[1], expected.word[2], expected.word[3] }
  };
  const uint32_t difference = head.word[0] | head.word[1] | head.word[2] | head.word[3] |
                              (LoadPart(given + kAesBlock, 4).word[0] ^ expected.word[4]) |
                              ((record[3] << 8 | record[4]) ^ (covered + kSha1Digest));
  return static_cast<Verdict>(simt::SelectIfEqual(difference, 0, 0, uint32_t{2}));
}
static_assert(Verdict::kGood == Verdict{0} && Verdict::kBadRecord == Verdict{2});

// RunSerial is thread `thread` of the serial kernel. The sort has put like tasks side by side, so
// a warp takes one branch and finishes together.
GPUSSL_DEVICE void RunSerial(const Workspace& work, uint32_t thread) {
  if (thread >= work.counts.serial_tasks) return;
  Task& stored = work.tasks[simt::LoadPublic(work.order[thread]) % kMaxTasks];
  const Task task = LoadTask(stored);
  const Schedule& key = work.schedules[task.key];
  switch (task.op) {
    case Op::kSealMacFirst:
      return Seal<true>(task, key);
    case Op::kSealMacLast:
      return Seal<false>(task, key);
    case Op::kHmac:
      return KeepState(Authenticate<Sha1>(task, key.mac), stored);
    case Op::kHmacSha256:
      return KeepState(Authenticate<Sha256>(task, key.mac), stored);
    case Op::kOpen:
      stored.verdict = simt::Declassify(CheckRecord(task, key.mac));
      return;
    default:
      stored.chain = EncryptSerially(task, key.aes);
  }
}

}  // namespace gpussl::bulk
