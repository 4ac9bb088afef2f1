#include "cuda/gpu/gpu_device.h"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <string>
#include <vector>

#include "cuda/calibrate.h"
#include "cuda/gpu/rsa_kernels.h"
#include "cuda/gpu/runtime.h"
#include "cuda/rsa/basis.h"
#include "cuda/wiped.h"

namespace gpussl {
namespace {

constexpr int kStreams = 64;
constexpr int kMaxBatch = 128;

// What a device owns. It is a class of its own so that a failed start also releases it.
struct Resources {
  // Host memory that the GPU reads and writes in place. Jobs are small, and that is quicker than
  // a copy each way.
  struct Pinned {
    rsa::Job jobs[kStreams][kMaxBatch];
    rsa::KeyImage key;
  };

  Resources() = default;
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  // After a device error these calls fail, and the memory goes with the context.
  ~Resources() {
    cudaDeviceSynchronize();
    if (keys != nullptr) cudaMemset(keys, 0, sizeof(rsa::KeyImage) * kMaxDeviceKeys);
    cudaDeviceSynchronize();
    if (pinned != nullptr) Wipe(pinned, sizeof(Pinned));
    for (cudaStream_t stream : streams) cudaStreamDestroy(stream);
    cudaFree(keys);
    cudaFree(tables);
    cudaFreeHost(pinned);
  }

  Pinned* pinned = nullptr;
  rsa::KeyImage* keys = nullptr;
  rsa::Tables* tables = nullptr;
  std::vector<cudaStream_t> streams;  // The last one carries keys.
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int index) : bulk_(OpenBulkDevice(index, bulk::kSchedulerShape)) {
    cudaDeviceProp properties = {};
    Check(cudaGetDeviceProperties(&properties, index), "to describe the GPU");
    info_ = {.name = properties.name,
             .streams = kStreams,
             .max_batch = kMaxBatch,
             .width = properties.multiProcessorCount};
    Allocate();
    for (int size = 0; size < rsa::kSizes; ++size) {
      Upload(own_.tables + size, rsa::BasisFor(size).tables.get());
      // Loading a kernel can wait for the whole GPU, so each is run once before there is work.
      for (const rsa::Plan plan : {rsa::Plan::kLatency, rsa::Plan::kThroughput}) {
        info_.latency[size][static_cast<int>(plan)] = MeasureLatency(size, plan);
      }
    }
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  void StoreKey(uint32_t index, const rsa::KeyImage& image) override {
    own_.pinned->key = image;
    Upload(own_.keys + index, &own_.pinned->key);
    Wipe(&own_.pinned->key, sizeof(rsa::KeyImage));
  }

  // The staging copy is zeros between calls. A copy engine moves it, where cudaMemset would queue
  // behind the kernels.
  void WipeKey(uint32_t index) override { Upload(own_.keys + index, &own_.pinned->key); }

  [[nodiscard]] std::span<rsa::Job> jobs(int stream) override { return own_.pinned->jobs[stream]; }

  void Start(int stream, const rsa::Launch& launch) override {
    rsa::Arguments arguments = {.tables = own_.tables + launch.size,
                                .keys = own_.keys,
                                .jobs = own_.pinned->jobs[stream],
                                .count = launch.count,
                                .fault = launch.fault};
    void* parameters[] = {&arguments};
    Check(cudaLaunchKernel(RsaKernel(launch.size, launch.plan), dim3(rsa::Blocks(launch)),
                           dim3(rsa::kNumbers * rsa::kTunings[launch.size].residues), parameters, 0,
                           own_.streams[stream]),
          "to launch a kernel");
  }

  void CheckHealth(int stream) override {
    const cudaError_t status = cudaStreamQuery(own_.streams[stream]);
    if (status != cudaErrorNotReady) Check(status, "in a kernel");
  }

  [[nodiscard]] BulkDevice& bulk() override { return *bulk_; }

 private:
  // Under a debugging tool, whole operations would make the start take minutes.
  std::chrono::nanoseconds MeasureLatency(int size, rsa::Plan plan) {
    constexpr auto kImplausible = std::chrono::milliseconds(10);
    const auto brief = TimeOneBlock(*this, size, plan, /*exponent_limbs=*/1, /*runs=*/2);
    if (brief > kImplausible) return brief * rsa::PrimeLimbs(size);
    return TimeOneBlock(*this, size, plan, rsa::PrimeLimbs(size), /*runs=*/2);
  }

  void Allocate() {
    Check(cudaHostAlloc(reinterpret_cast<void**>(&own_.pinned), sizeof(Resources::Pinned),
                        cudaHostAllocMapped),
          "to pin host memory");
    Wipe(own_.pinned, sizeof(Resources::Pinned));
    madvise(own_.pinned, sizeof(Resources::Pinned), MADV_DONTDUMP);
    Check(cudaMalloc(reinterpret_cast<void**>(&own_.keys), sizeof(rsa::KeyImage) * kMaxDeviceKeys),
          "to allocate the key table");
    Check(cudaMalloc(reinterpret_cast<void**>(&own_.tables), sizeof(rsa::Tables) * rsa::kSizes),
          "to allocate constants");
    own_.streams.reserve(kStreams + 1);
    for (int i = 0; i <= kStreams; ++i) {
      cudaStream_t stream = nullptr;
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
      own_.streams.push_back(stream);
    }
  }

  template <typename T>
  void Upload(T* to, const T* from) {
    Check(cudaMemcpyAsync(to, from, sizeof(T), cudaMemcpyHostToDevice, own_.streams.back()),
          "to copy to the GPU");
    Check(cudaStreamSynchronize(own_.streams.back()), "to copy to the GPU");
  }

  const std::unique_ptr<BulkDevice> bulk_;
  DeviceInfo info_;
  Resources own_;
};

}  // namespace

std::unique_ptr<Device> OpenGpu(int number) {
  const int index = ChooseGpu(number);
  Check(cudaSetDevice(index), "to start on the GPU");
  return std::make_unique<GpuDevice>(index);
}

}  // namespace gpussl
