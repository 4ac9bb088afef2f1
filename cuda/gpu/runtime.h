// CUDA's errors, and the choice of a GPU.
#pragma once

#include <cuda_runtime_api.h>

namespace gpussl {

// Check throws DeviceError unless `status` is success. `doing` follows "CUDA failed".
void Check(cudaError_t status, const char* doing);

// ChooseGpu takes a CUDA index or kFirstUsableGpu. It returns an index or throws DeviceError.
int ChooseGpu(int number);

// OnGpu makes a GPU the calling thread's for a while. The thread may be an application's own.
class OnGpu {
 public:
  explicit OnGpu(int index) : index_(index) {
    if (cudaGetDevice(&before_) != cudaSuccess || before_ != index) cudaSetDevice(index);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {
    if (before_ != index_) cudaSetDevice(before_);
  }

 private:
  const int index_;
  int before_ = 0;
};

}  // namespace gpussl
