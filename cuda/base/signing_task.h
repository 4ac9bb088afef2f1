// What the layers above hand to a family of signing kernels whose input is a digest.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpussl {

inline constexpr size_t kLongestTaskInput = 128;
inline constexpr size_t kSeedWords = 8;

enum TaskVerdict : uint32_t { kTaskPending, kTaskPassed, kTaskFailedCheck };

// One signature to make. Only the scheduler or the lane that staged it can write it.
struct alignas(16) SigningTask {
  const void* key;  // Its image, in the device's memory.
  uint32_t variant;
  uint32_t input_bytes;
  uint8_t input[kLongestTaskInput];  // What lies past input_bytes may be anything.
};

// The arguments of each kernel of a launch, whose tasks are all of one size.
struct SigningArguments {
  // These lie in the host's memory, which the device reads and writes in place.
  const SigningTask* tasks;
  uint8_t* outputs;      // Task i's is at i * output_stride, and is written only if it has passed.
  uint32_t* verdicts;    // A kernel stores a task's last, with release, and then leaves it alone.
  const uint32_t* seed;  // Secret, and drawn for this launch. A task's number must be mixed in.

  const void* tables;  // The size's public constants.
  void* workspace;     // The stream's own. It is zeros, and the launch must leave it so.

  int count;
  int output_stride;  // A multiple of 16.
  int multiprocessors;
  uint32_t fault;  // Tests name a stage to damage. No setting and no request can.
};

}  // namespace gpussl
