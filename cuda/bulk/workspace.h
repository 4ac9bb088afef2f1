// The device memory through which the kernels of one launch pass their work.
#pragma once

#include <cstdint>

#include "cuda/bulk/aes.h"
#include "cuda/bulk/hmac.h"
#include "cuda/bulk/task.h"

namespace gpussl::bulk {

// A key is expanded once for all the tasks that name it.
struct alignas(128) Schedule {
  AesSchedule aes;
  HmacSchedule mac;
};

// The kernels' one argument. Arrays are by task, unless they are by key.
struct Workspace {
  Task* tasks;
  KeyMaterial* keys;
  Schedule* schedules;
  uint32_t* units;
  uint32_t* first_unit;  // The prefix sums of `units`.
  uint32_t* ranks;       // The operation, the length and, in the low kTaskIndexBits, the task.
  uint32_t* order;       // `ranks`, sorted.
  Result* results;       // In host memory.
  Counts counts;
};

// LoadTask reads a task, all of which is public but its chain.
GPUSSL_DEVICE Task LoadTask(const Task& stored) {
  Task task = simt::LoadPublic(stored);
  task.chain = stored.chain;
  task.tail = stored.tail;
  return task;
}

// CarveWorkspace takes the arrays from a Carver.
inline Workspace CarveWorkspace(auto& carver, uint32_t tasks, Result* results) {
  const auto words = [&] { return carver.template Take<uint32_t>(tasks).data(); };
  return {.tasks = carver.template Take<Task>(tasks).data(),
          .keys = carver.template Take<KeyMaterial>(tasks).data(),
          .schedules = carver.template Take<Schedule>(tasks).data(),
          .units = words(),
          .first_unit = words(),
          .ranks = words(),
          .order = words(),
          .results = results};
}

}  // namespace gpussl::bulk
