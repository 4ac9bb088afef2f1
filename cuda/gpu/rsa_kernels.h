// The compiled RSA kernels.
#pragma once

#include "cuda/rsa/job.h"

namespace gpussl {

// RsaKernel returns a function for cudaLaunchKernel, whose one parameter is rsa::Arguments.
const void* RsaKernel(int size, rsa::Plan plan);

}  // namespace gpussl
