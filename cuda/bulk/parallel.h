// The operations whose blocks are independent, so that one message is spread over many threads.
//
// Secret: keys and data. Public: lengths, and whether a record's MAC was right.
#pragma once

#include <cstdint>

#include "cuda/bulk/workspace.h"

namespace gpussl::bulk {

// CounterPlus adds to a big-endian number of 128 bits, and wraps.
GPUSSL_DEVICE Block CounterPlus(Block counter, uint32_t blocks) {
  uint64_t carry = blocks;
  GPUSSL_UNROLL
  for (int i = 3; i >= 0; --i) {
    carry += simt::SwapBytes(counter.word[i]);
    counter.word[i] = simt::SwapBytes(static_cast<uint32_t>(carry));
    carry >>= 32;
  }
  return counter;
}

// TaskOfUnit returns the last task whose first unit is not past `unit`.
GPUSSL_DEVICE uint32_t TaskOfUnit(const Workspace& work, uint32_t unit) {
  uint32_t task = 0;
  GPUSSL_NO_UNROLL
  for (uint32_t step = 1U << simt::BitWidth(work.counts.tasks) >> 1; step != 0; step /= 2) {
    if (task + step < work.counts.tasks && simt::LoadPublic(work.first_unit[task + step]) <= unit) {
      task += step;
    }
  }
  return task;
}

GPUSSL_DEVICE BlockPair LoadPair(const uint8_t* from, uint32_t left) {
  if (left >= sizeof(BlockPair)) return {{Load(from), Load(from + kAesBlock)}};
  return {{LoadPart(from, left),
           left > kAesBlock ? LoadPart(from + kAesBlock, left - kAesBlock) : Block{}}};
}

GPUSSL_DEVICE void StorePair(const BlockPair& pair, uint8_t* to, uint32_t left) {
  if (left >= sizeof(BlockPair)) {
    Store(pair.block[0], to);
    return Store(pair.block[1], to + kAesBlock);
  }
  StorePart(pair.block[0], to, left);
  if (left > kAesBlock) StorePart(pair.block[1], to + kAesBlock, left - kAesBlock);
}

// RunParallel is the thread of the parallel kernel that takes `unit`. Except in CTR it reads the
// block before the unit, so there the output must not overlap the input.
GPUSSL_DEVICE void RunParallel(const Workspace& work, uint32_t unit) {
  if (unit >= work.counts.units) return;
  const uint32_t index = TaskOfUnit(work, unit);
  const Task task = LoadTask(work.tasks[index]);
  const AesSchedule& key = work.schedules[task.key].aes;
  const uint32_t bytes = OutputBytes(task);
  const uint32_t first = (unit - simt::LoadPublic(work.first_unit[index])) * kUnitBytes;
  const bool counts = task.op == Op::kCtr;
  const bool record = task.op == Op::kOpen;
  const uint8_t* const input = task.input + (record ? kRecordPrefix : 0);

  Block chain = IvOf(task.chain);
  if (counts) {
    chain = CounterPlus(chain, first / kAesBlock);
  } else if (first != 0 || record) {
    chain = Load(input + first - kAesBlock);
  }
  GPUSSL_NO_UNROLL
  for (uint32_t at = first; at < bytes && at < first + kUnitBytes; at += sizeof(BlockPair)) {
    const BlockPair in = LoadPair(input + at, bytes - at);
    const BlockPair chains = {{chain, counts ? CounterPlus(chain, 1) : in.block[0]}};
    chain = counts ? CounterPlus(chain, 2) : in.block[1];
    BlockPair out = {};
    if (counts || task.op == Op::kCfbDecrypt) {
      out = Encrypt(key, chains);
      out = {{out.block[0] ^ in.block[0], out.block[1] ^ in.block[1]}};
    } else if (task.verdict == Verdict::kGood) {
      out = Decrypt(key, in);
      out = {{out.block[0] ^ chains.block[0], out.block[1] ^ chains.block[1]}};
    }
    StorePair(out, task.output + at, bytes - at);
  }
}

}  // namespace gpussl::bulk
