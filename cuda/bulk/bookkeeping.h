// The kernels before and after the ciphers: key expansion, ranking, padding checks and copies.
#pragma once

#include <cstdint>

#include "cuda/bulk/padding.h"
#include "cuda/bulk/parallel.h"
#include "cuda/bulk/sha1.h"
#include "cuda/bulk/sha256.h"
#include "cuda/bulk/workspace.h"

namespace gpussl::bulk {

// Prepare is thread `i` of the first kernel, which has one for each task. There are no more keys.
GPUSSL_DEVICE void Prepare(const Workspace& work, uint32_t i) {
  if (i >= work.counts.tasks) return;
  const Task task = LoadTask(work.tasks[i]);
  constexpr uint32_t kLongest = (1U << (28 - kTaskIndexBits)) - 1;
  const uint32_t blocks = task.length / kSha1Block;
  const uint32_t shortness = blocks < kLongest ? kLongest - blocks : 0;
  const uint32_t kind = IsSerial(task.op) ? static_cast<uint32_t>(task.op) : 15;
  work.ranks[i] = kind << 28 | shortness << kTaskIndexBits | i;
  work.units[i] = UnitsOf(task);

  if (i >= work.counts.keys) return;
  const KeyMaterial& key = work.keys[i];
  const uint32_t aes_bytes = simt::LoadPublic(key.aes_bytes);
  if (aes_bytes != 0) ExpandKey(key.aes, aes_bytes / 4, work.schedules[i].aes);
  const Hash hash = simt::LoadPublic(key.hash);
  if (hash == Hash::kSha1) ExpandMacKey<Sha1>(key.mac, work.schedules[i].mac);
  if (hash == Hash::kSha256) ExpandMacKey<Sha256>(key.mac, work.schedules[i].mac);
}

// Conclude is thread `i` of the last kernel, which gives each task its result.
GPUSSL_DEVICE void Conclude(const Workspace& work, uint32_t i) {
  if (i >= work.counts.tasks) return;
  const Task task = LoadTask(work.tasks[i]);
  const uint32_t bytes = OutputBytes(task);
  Result result = {task.chain, {{bytes, task.verdict}}};
  if (task.op == Op::kCtr) {
    result.chain = ChainOf(CounterPlus(IvOf(task.chain), bytes / kAesBlock));
  } else if (IsParallel(task.op) && task.op != Op::kOpen && bytes >= kAesBlock) {
    result.chain = ChainOf(Load(task.input + bytes - kAesBlock));
  }

  result = Unpadded(task, result);
  if (task.length != 0 && bytes == 0) result.tail = task.tail;
  work.results[i] = result;
}

// CopyShare is the part of one thread, among `threads` of at least 16, in a move.
GPUSSL_DEVICE void CopyShare(const Move& move, uint32_t thread, uint32_t threads) {
  const size_t misaligned = (0 - reinterpret_cast<uintptr_t>(move.to)) % kAesBlock;
  const size_t head = misaligned < move.bytes ? misaligned : move.bytes;
  const size_t blocks = (move.bytes - head) / kAesBlock;
  const size_t tail = head + blocks * kAesBlock + thread;
  if (thread < head) move.to[thread] = move.from[thread];
  for (size_t i = thread; i < blocks; i += threads) {
    reinterpret_cast<Block*>(move.to + head)[i] =
        reinterpret_cast<const Block*>(move.from + head)[i];
  }
  if (tail < move.bytes) move.to[tail] = move.from[tail];
}

}  // namespace gpussl::bulk
