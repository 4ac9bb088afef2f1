// What the linker puts in place of the functions that can fail. CMakeLists.txt reads their names
// here.
#include <cuda_runtime_api.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "tests/faults/injection.h"

namespace gpussl::test {
namespace {

std::atomic<bool> loses_gpu = false;
std::atomic<int> live_objects = 0;

template <typename Result>
Result SystemCall(int error, Result failure, const auto& call) {
  if (!Fails(FaultKind::kSystemCall)) return call();
  errno = error;
  return failure;
}

// `objects` is how many the call makes. One that fails to go still counts as given back.
cudaError_t CudaCall(int objects, const auto& call) {
  cudaError_t status = objects > 0 ? cudaErrorMemoryAllocation : cudaErrorUnknown;
  if (!(loses_gpu && HasFailed()) && !Fails(FaultKind::kCuda)) status = call();
  if (objects < 0 || status == cudaSuccess) live_objects += objects;
  return status;
}

}  // namespace

void LoseGpuAtTheFailure(bool lost) { loses_gpu = lost; }
int LiveCudaObjects() { return live_objects; }

}  // namespace gpussl::test

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-dcl37-c,
// cert-dcl51-cpp, readability-identifier-naming)
#define GPUSSL_SYSTEM(name, error, failure, parameters, ...)                                     \
  extern "C" decltype(failure) __real_##name parameters;                                         \
  extern "C" decltype(failure) __wrap_##name parameters {                                        \
    return gpussl::test::SystemCall(error, failure, [&] { return __real_##name(__VA_ARGS__); }); \
  }
#define GPUSSL_CUDA(name, objects, parameters, ...)                                     \
  extern "C" cudaError_t __real_##name parameters;                                      \
  extern "C" cudaError_t __wrap_##name parameters {                                     \
    return gpussl::test::CudaCall(objects, [&] { return __real_##name(__VA_ARGS__); }); \
  }

// clang-format off
GPUSSL_SYSTEM(accept4, EMFILE, -1, (int s, sockaddr* a, socklen_t* l, int f), s, a, l, f)
GPUSSL_SYSTEM(connect, ECONNREFUSED, -1, (int s, const sockaddr* a, socklen_t l), s, a, l)
GPUSSL_SYSTEM(epoll_create1, EMFILE, -1, (int f), f)
GPUSSL_SYSTEM(epoll_ctl, ENOMEM, -1, (int e, int o, int d, epoll_event* v), e, o, d, v)
GPUSSL_SYSTEM(eventfd, EMFILE, -1, (unsigned v, int f), v, f)
GPUSSL_SYSTEM(eventfd_write, EAGAIN, -1, (int d, uint64_t v), d, v)
GPUSSL_SYSTEM(ftruncate, ENOSPC, -1, (int d, off_t l), d, l)
GPUSSL_SYSTEM(getsockopt, ENOBUFS, -1, (int s, int l, int o, void* v, socklen_t* n), s, l, o, v, n)
GPUSSL_SYSTEM(memfd_create, EMFILE, -1, (const char* n, unsigned f), n, f)
GPUSSL_SYSTEM(mmap, ENOMEM, MAP_FAILED, (void* a, size_t n, int p, int f, int d, off_t o), a, n, p, f, d, o)
GPUSSL_SYSTEM(recvmsg, ENOMEM, ssize_t{-1}, (int s, msghdr* m, int f), s, m, f)
GPUSSL_SYSTEM(sendmsg, ENOBUFS, ssize_t{-1}, (int s, const msghdr* m, int f), s, m, f)
GPUSSL_SYSTEM(setsockopt, ENOBUFS, -1, (int s, int l, int o, const void* v, socklen_t n), s, l, o, v, n)
GPUSSL_SYSTEM(socketpair, EMFILE, -1, (int d, int t, int p, int* v), d, t, p, v)
GPUSSL_SYSTEM(socket, EMFILE, -1, (int d, int t, int p), d, t, p)
GPUSSL_SYSTEM(timerfd_create, EMFILE, -1, (int c, int f), c, f)

GPUSSL_CUDA(cudaDeviceGetAttribute, 0, (int* v, cudaDeviceAttr a, int d), v, a, d)
GPUSSL_CUDA(cudaFree, p != nullptr ? -1 : 0, (void* p), p)
GPUSSL_CUDA(cudaFreeHost, p != nullptr ? -1 : 0, (void* p), p)
GPUSSL_CUDA(cudaGetDevice, 0, (int* d), d)
GPUSSL_CUDA(cudaGetDeviceCount, 0, (int* n), n)
GPUSSL_CUDA(cudaHostAlloc, 1, (void** p, size_t n, unsigned f), p, n, f)
GPUSSL_CUDA(cudaLaunchKernel, 0, (const void* k, dim3 g, dim3 b, void** a, size_t n, cudaStream_t s), k, g, b, a, n, s)
GPUSSL_CUDA(cudaMalloc, 1, (void** p, size_t n), p, n)
GPUSSL_CUDA(cudaMemcpy2DAsync, 0, (void* t, size_t tp, const void* f, size_t fp, size_t w, size_t h, cudaMemcpyKind k, cudaStream_t s), t, tp, f, fp, w, h, k, s)
GPUSSL_CUDA(cudaMemcpyAsync, 0, (void* t, const void* f, size_t n, cudaMemcpyKind k, cudaStream_t s), t, f, n, k, s)
GPUSSL_CUDA(cudaMemsetAsync, 0, (void* p, int v, size_t n, cudaStream_t s), p, v, n, s)
GPUSSL_CUDA(cudaPointerGetAttributes, 0, (cudaPointerAttributes* a, const void* p), a, p)
GPUSSL_CUDA(cudaSetDevice, 0, (int d), d)
GPUSSL_CUDA(cudaStreamCreateWithFlags, 1, (cudaStream_t* s, unsigned f), s, f)
GPUSSL_CUDA(cudaStreamDestroy, -1, (cudaStream_t s), s)
GPUSSL_CUDA(cudaStreamQuery, 0, (cudaStream_t s), s)
GPUSSL_CUDA(cudaStreamSynchronize, 0, (cudaStream_t s), s)
// clang-format on

// operator new, plain and aligned.
extern "C" void* __real__Znwm(size_t size);
extern "C" void* __wrap__Znwm(size_t size) {
  if (gpussl::test::Fails(gpussl::test::FaultKind::kAllocation)) throw std::bad_alloc();
  return __real__Znwm(size);
}
extern "C" void* __real__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment);
extern "C" void* __wrap__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment) {
  if (gpussl::test::Fails(gpussl::test::FaultKind::kAllocation)) throw std::bad_alloc();
  return __real__ZnwmSt11align_val_t(size, alignment);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-dcl37-c, cert-dcl51-cpp,
// readability-identifier-naming)
