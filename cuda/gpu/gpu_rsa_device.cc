#include "cuda/gpu/gpu_rsa_device.h"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <string>
#include <vector>

#include "cuda/base/wiped.h"
#include "cuda/device/calibrate.h"
#include "cuda/device/plans.h"
#include "cuda/gpu/rsa_kernels.h"
#include "cuda/gpu/runtime.h"
#include "cuda/rsa/basis.h"

namespace gpussl {
namespace {

// What a device owns. It is a class of its own so that a failed start also releases it.
class Resources {
 public:
  explicit Resources(int index) : index_(index) {}
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  // After a device error these calls fail, and the memory goes with the context.
  ~Resources() {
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

  void AddStreams(int count) {
    streams_.reserve(count);
    for (cudaStream_t stream = nullptr; count != 0; --count) {
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
      streams_.push_back(stream);
    }
  }
  [[nodiscard]] cudaStream_t stream(int index) const { return streams_[index]; }

  template <typename T>
  T* Pin(size_t count) {
    Memory& memory = pinned_.emplace_back();
    Check(cudaHostAlloc(&memory.start, count * sizeof(T), cudaHostAllocMapped),
          "to pin host memory");
    memory.bytes = count * sizeof(T);
    Wipe(memory.start, memory.bytes);
    madvise(memory.start, memory.bytes, MADV_DONTDUMP);
    return static_cast<T*>(memory.start);
  }

  // There must be a stream by now.
  template <typename T>
  T* Allocate(size_t count) {
    Memory& memory = on_device_.emplace_back();
    Check(cudaMalloc(&memory.start, count * sizeof(T)), "to allocate GPU memory");
    memory.bytes = count * sizeof(T);
    return static_cast<T*>(memory.start);
  }

 private:
  struct Memory {
    void* start = nullptr;
    size_t bytes = 0;
  };

  const int index_;
  std::vector<cudaStream_t> streams_;
  std::vector<Memory> pinned_, on_device_;
};

Limits LimitsOf(const cudaDeviceProp& gpu) {
  return {.multiprocessors = gpu.multiProcessorCount,
          .threads = gpu.maxThreadsPerMultiProcessor,
          .registers = gpu.regsPerMultiprocessor,
          .shared_bytes = static_cast<int>(gpu.sharedMemPerMultiprocessor),
          .reserved_bytes = static_cast<int>(gpu.reservedSharedMemPerBlock)};
}

class RsaGpu final : public RsaDevice {
 public:
  RsaGpu(int index, DeviceUse use) : index_(index), own_(index) {
    cudaDeviceProp properties = {};
    Check(cudaGetDeviceProperties(&properties, index), "to describe the GPU");
    const Limits limits = LimitsOf(properties);
    const bool wide = use == DeviceUse::kPayloads;
    // CUDA has eight hardware queues, so of 16 streams each has another that is being unpadded and
    // padded. Eight wide launches must be more than the GPU holds, or it idles between their
    // kernels.
    info_ = {.name = properties.name,
             .streams = wide ? 16 : 64,
             .max_batch = wide ? 4096 : 128,
             .width = limits.multiprocessors};
    own_.AddStreams(info_.streams + 1);  // The last one carries keys.
    // The GPU reads and writes tasks in place. They are small, so that is quicker than two copies.
    tasks_ = own_.Pin<rsa::Task>(static_cast<size_t>(info_.streams) * info_.max_batch);
    segments_ = own_.Pin<Segments>(wide ? info_.streams : 1);
    staged_key_ = own_.Pin<uint8_t>(2 * sizeof(rsa::KeyImage));
    keys_ = own_.Allocate<rsa::KeyImage>(kMaxDeviceKeys);
    tables_ = own_.Allocate<rsa::Tables>(rsa::kSizes);
    workspace_bytes_ = WorkspaceBytes(use, info_.max_batch);
    workspace_ = own_.Allocate<uint8_t>(workspace_bytes_ * info_.streams);
    // The first upload waits for this.
    Check(cudaMemsetAsync(workspace_, 0, workspace_bytes_ * info_.streams, key_stream()),
          "to clear GPU memory");

    // Loading a kernel can wait for the whole GPU, so each is run once before there is work.
    for (int size = 0; size < rsa::kSizes; ++size) {
      Upload(tables_ + size, rsa::BasisFor(size).tables.get());
      for (const rsa::Plan plan : rsa::kAllPlans) {
        if (!Offers(limits, use, size, plan)) continue;
        rsa::ReserveSharedMemory(limits, size, plan);
        Calibrate(size, plan);
      }
    }
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  // The driver puts the bytes of a short, plain copy into its command ring, where they stay. So a
  // key travels as two rows, which a copy engine reads in place. A kernel would wait behind the
  // others.
  void StoreKey(uint32_t index, const rsa::KeyImage& image) override {
    constexpr size_t kRow = sizeof(image) / 2;
    std::memcpy(staged_key_, &image, kRow);
    std::memcpy(staged_key_ + 2 * kRow, reinterpret_cast<const uint8_t*>(&image) + kRow, kRow);
    const OnGpu scope(index_);
    const cudaError_t queued = cudaMemcpy2DAsync(keys_ + index, kRow, staged_key_, 2 * kRow, kRow,
                                                 2, cudaMemcpyHostToDevice, key_stream());
    const cudaError_t done = cudaStreamSynchronize(key_stream());
    Wipe(staged_key_, 3 * kRow);
    Check(queued != cudaSuccess ? queued : done, "to copy to the GPU");
  }

  // The staging copy is zeros between calls. cudaMemset would wait behind the kernels.
  void WipeKey(uint32_t index) override {
    Upload(keys_ + index, reinterpret_cast<const rsa::KeyImage*>(staged_key_));
  }

  [[nodiscard]] std::span<rsa::Task> tasks(int stream) override {
    const auto count = static_cast<size_t>(info_.max_batch);
    return {tasks_ + stream * count, count};
  }

  void Start(int stream, const rsa::Launch& asked) override {
    rsa::Launch launch = asked;
    Segments& segments = segments_[launch.plan == rsa::Plan::kWide ? stream : 0];
    const int segment_count = Arrange(launch, tasks(stream), segments);
    const OnGpu scope(index_);
    rsa::Enqueue(launch,
                 {.tables = tables_ + launch.size,
                  .keys = keys_,
                  .tasks = tasks(stream).data(),
                  .count = launch.count,
                  .fault = launch.fault,
                  .workspace = workspace_ + workspace_bytes_ * stream,
                  .segments = segments.data(),
                  .segment_count = segment_count},
                 own_.stream(stream));
  }

  void CheckHealth(int stream) override {
    const OnGpu scope(index_);
    const cudaError_t status = cudaStreamQuery(own_.stream(stream));
    if (status != cudaErrorNotReady) Check(status, "in a kernel");
  }

 private:
  [[nodiscard]] cudaStream_t key_stream() const { return own_.stream(info_.streams); }

  // Under a debugging tool, whole operations would make the start take minutes.
  void Calibrate(int size, rsa::Plan plan) {
    constexpr auto kImplausible = std::chrono::milliseconds(10);
    const auto brief = TimeOneTask(*this, size, plan, /*exponent_limbs=*/1, /*runs=*/2);
    // A wide run is long, which both hides the host's noise and delays the start.
    const int runs = plan == rsa::Plan::kWide ? 1 : 2;
    info_.latency[size][static_cast<int>(plan)] =
        brief > kImplausible ? brief * rsa::PrimeLimbs(size)
                             : TimeOneTask(*this, size, plan, rsa::PrimeLimbs(size), runs);
  }

  template <typename T>
  void Upload(T* to, const T* from, size_t count = 1) {
    const OnGpu scope(index_);
    cudaStream_t stream = key_stream();
    Check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyHostToDevice, stream),
          "to copy to the GPU");
    Check(cudaStreamSynchronize(stream), "to copy to the GPU");
  }

  const int index_;
  DeviceInfo info_;
  Resources own_;
  rsa::Task* tasks_ = nullptr;
  uint8_t* staged_key_ = nullptr;
  rsa::KeyImage* keys_ = nullptr;
  rsa::Tables* tables_ = nullptr;
  Segments* segments_ = nullptr;  // By stream.
  uint8_t* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;  // Of one stream.
};

}  // namespace

std::unique_ptr<RsaDevice> OpenRsaGpu(int number, DeviceUse use) {
  const int index = ChooseGpu(number);
  Check(cudaSetDevice(index), "to start on the GPU");
  return std::make_unique<RsaGpu>(index, use);
}

}  // namespace gpussl
