// The check of CBC padding, for the kernels and for the CPU.
#pragma once

#include <cstdint>

#include "cuda/bulk/task.h"
#include "cuda/simt/intrinsics.h"

namespace gpussl::bulk {

// PaddingLength returns how many bytes before `end` are padding, or 0 if it is bad. Each holds
// their number less `bias`. It reads the same `window` bytes whatever they are.
//
// Secret: the bytes and the result.
GPUSSL_DEVICE uint32_t PaddingLength(const uint8_t* end, uint32_t window, uint32_t bias) {
  const uint32_t value = end[-1];
  const uint32_t length = value + bias;
  uint32_t wrong = (window - length) >> 31;
  GPUSSL_NO_UNROLL
  for (uint32_t i = 0; i < window; ++i) {
    wrong |= simt::SelectIfEqual((i - length) >> 31, 1, *(end - 1 - i) ^ value, 0);
  }
  return simt::SelectIfEqual(wrong, 0, length, 0);
}

// Unpadded completes a result whose length is still that of the task's whole output.
GPUSSL_DEVICE Result Unpadded(const Task& task, Result result) {
  const bool record = task.op == Op::kOpen;
  const uint32_t bytes = result.end.length;
  if (result.end.verdict != Verdict::kGood) {
    result.end.length = 0;
  } else if (record || (task.op == Op::kCbcDecrypt && task.finishes)) {
    const uint32_t window = !record ? kAesBlock : bytes < 256 ? bytes : 256;
    const uint32_t padding = PaddingLength(task.output + bytes, window, record ? 1 : 0);
    const auto bad = static_cast<uint32_t>(record ? Verdict::kBadRecord : Verdict::kBadPadding);
    result.end.length = simt::SelectIfEqual(padding, 0, 0, bytes - padding);
    result.end.verdict = static_cast<Verdict>(simt::SelectIfEqual(padding, 0, bad, 0));
  }
  return result;
}

}  // namespace gpussl::bulk
