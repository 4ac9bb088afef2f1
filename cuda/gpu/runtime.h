// CUDA's errors, and the choice of a GPU.
#pragma once

#include <cuda_runtime_api.h>

namespace gpussl {

// Check throws DeviceError unless `status` is success. `doing` follows "CUDA failed".
void Check(cudaError_t status, const char* doing);

// ChooseGpu takes a CUDA index or kFirstUsableGpu. It returns an index or throws DeviceError.
int ChooseGpu(int number);

// OnGpu makes a GPU the calling thread's for a while. The thread may be an application's own, so
// it gets back the context that it had, or none. Every call of CUDA's that needs a context must be
// made under one: on a thread that has none, CUDA would start one on GPU 0.
class OnGpu {
 public:
  explicit OnGpu(int index);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  void* const before_;
  bool changed_ = false;
};

// CurrentContext returns the calling thread's CUDA context, or null. It starts none.
void* CurrentContext();

}  // namespace gpussl
