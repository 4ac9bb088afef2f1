#include "cuda/gpu/gpu_processor.h"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <vector>

#include "cuda/base/wiped.h"
#include "cuda/gpu/runtime.h"

namespace gpussl {
namespace {

constexpr size_t kRowBytes = size_t{128} << 10;  // An upload moves two rows at a time.

class GpuProcessor final : public Processor {
 public:
  explicit GpuProcessor(int index) : index_(index) {}
  GpuProcessor(const GpuProcessor&) = delete;
  GpuProcessor& operator=(const GpuProcessor&) = delete;

  // After a device error these calls fail, and the memory goes with the context.
  ~GpuProcessor() override {
    const OnGpu scope(index_);
    for (cudaStream_t stream : streams_) cudaStreamSynchronize(stream);
    for (const auto& [start, bytes] : on_device_) cudaMemsetAsync(start, 0, bytes, streams_[0]);
    for (cudaStream_t stream : streams_) {
      cudaStreamSynchronize(stream);
      cudaStreamDestroy(stream);
    }
    for (const auto& [start, bytes] : on_device_) cudaFree(start);
    for (const auto& [start, bytes] : pinned_) {
      Wipe(start, bytes);
      cudaFreeHost(start);
    }
  }

  // This is apart from the constructor, so that a failed start also releases what it took.
  void Start(int streams) {
    cudaDeviceProp gpu = {};
    Check(cudaGetDeviceProperties(&gpu, index_), "to describe the GPU");
    info_ = {.name = gpu.name,
             .limits = {.multiprocessors = gpu.multiProcessorCount,
                        .threads = gpu.maxThreadsPerMultiProcessor,
                        .registers = gpu.regsPerMultiprocessor,
                        .shared_bytes = static_cast<int>(gpu.sharedMemPerMultiprocessor),
                        .reserved_bytes = static_cast<int>(gpu.reservedSharedMemPerBlock)},
             .streams = streams,
             .is_emulator = false};
    streams_.reserve(streams + 1);  // The last one carries uploads.
    while (std::ssize(streams_) <= streams) {
      cudaStream_t stream = nullptr;
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
      streams_.push_back(stream);
    }
    staging_ = static_cast<std::byte*>(Pin(3 * kRowBytes));
  }

  [[nodiscard]] const Info& info() const override { return info_; }

  [[nodiscard]] void* Pin(size_t bytes) override {
    const OnGpu scope(index_);
    Memory& memory = pinned_.emplace_back();
    Check(cudaHostAlloc(&memory.start, bytes, cudaHostAllocMapped), "to pin host memory");
    memory.bytes = bytes;
    Wipe(memory.start, bytes);
    madvise(memory.start, bytes, MADV_DONTDUMP);
    return memory.start;
  }

  [[nodiscard]] void* Allocate(size_t bytes) override {
    const OnGpu scope(index_);
    Memory& memory = on_device_.emplace_back();
    Check(cudaMalloc(&memory.start, bytes), "to allocate GPU memory");
    memory.bytes = bytes;
    Check(cudaMemsetAsync(memory.start, 0, bytes, streams_.back()), "to clear GPU memory");
    Check(cudaStreamSynchronize(streams_.back()), "to clear GPU memory");
    return memory.start;
  }

  // The driver puts the bytes of a short, plain copy into its command ring, where they stay. So
  // they travel as two rows, which a copy engine reads in place. A kernel would wait behind the
  // others.
  void Upload(void* to, std::span<const std::byte> bytes) override {
    const OnGpu scope(index_);
    for (size_t at = 0; at < bytes.size(); at += 2 * kRowBytes) {
      const size_t row = std::min(kRowBytes, (bytes.size() - at) / 2);
      std::memcpy(staging_, &bytes[at], row);
      std::memcpy(staging_ + 2 * row, &bytes[at + row], row);
      const cudaError_t queued =
          cudaMemcpy2DAsync(static_cast<std::byte*>(to) + at, row, staging_, 2 * row, row, 2,
                            cudaMemcpyHostToDevice, streams_.back());
      const cudaError_t done = cudaStreamSynchronize(streams_.back());
      Wipe(staging_, 3 * row);
      Check(queued != cudaSuccess ? queued : done, "to copy to the GPU");
    }
  }

  // The staging memory is zeros between calls. cudaMemset would wait behind the kernels.
  void Clear(void* at, size_t bytes) override {
    const OnGpu scope(index_);
    for (size_t done = 0; done < bytes; done += 2 * kRowBytes) {
      Check(cudaMemcpyAsync(static_cast<std::byte*>(at) + done, staging_,
                            std::min(2 * kRowBytes, bytes - done), cudaMemcpyHostToDevice,
                            streams_.back()),
            "to copy to the GPU");
    }
    Check(cudaStreamSynchronize(streams_.back()), "to copy to the GPU");
  }

  void Load(const Kernel& kernel, int shared_percent) override {
    const OnGpu scope(index_);
    const auto set = [&kernel](cudaFuncAttribute attribute, int value) {
      Check(cudaFuncSetAttribute(kernel.on_gpu, attribute, value), "to load a kernel");
    };
    if (shared_percent != 0) set(cudaFuncAttributePreferredSharedMemoryCarveout, shared_percent);
    set(cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.shared_bytes);
  }

  void Launch(int stream, std::span<const Step> steps,
              std::span<const std::byte> arguments) override {
    const OnGpu scope(index_);
    void* parameters[] = {const_cast<std::byte*>(arguments.data())};
    for (const auto& [kernel, blocks] : steps) {
      Check(cudaLaunchKernel(kernel.on_gpu, dim3(blocks), dim3(kernel.threads), parameters,
                             kernel.shared_bytes, streams_[stream]),
            "to launch a kernel");
    }
  }

  void CheckHealth(int stream) override {
    const OnGpu scope(index_);
    const cudaError_t status = cudaStreamQuery(streams_[stream]);
    if (status != cudaErrorNotReady) Check(status, "in a kernel");
  }

 private:
  struct Memory {
    void* start = nullptr;
    size_t bytes = 0;
  };

  const int index_;
  Info info_ = {};
  std::vector<cudaStream_t> streams_;
  std::vector<Memory> pinned_, on_device_;
  std::byte* staging_ = nullptr;
};

}  // namespace

std::unique_ptr<Processor> OpenGpuProcessor(int number, int streams) {
  const int index = ChooseGpu(number);
  Check(cudaSetDevice(index), "to start on the GPU");
  auto processor = std::make_unique<GpuProcessor>(index);
  processor->Start(streams);
  return processor;
}

}  // namespace gpussl
