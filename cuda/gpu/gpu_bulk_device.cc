#include "cuda/gpu/gpu_bulk_device.h"

#include <sys/mman.h>

#include <mutex>

#include "cuda/base/wiped.h"
#include "cuda/bulk/workspace.h"
#include "cuda/device/carver.h"
#include "cuda/device/device.h"
#include "cuda/gpu/bulk_kernels.h"
#include "cuda/gpu/runtime.h"

namespace gpussl {
namespace {

using bulk::Memory;

struct FinishAndDestroy {
  void operator()(cudaStream_t stream) const {
    const OnGpu scope(index);
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }

  int index;
};
using StreamPtr = std::unique_ptr<CUstream_st, FinishAndDestroy>;

StreamPtr NewStream(int index) {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
  return StreamPtr(stream, {index});
}

class BulkGpu final : public BulkDevice {
 public:
  BulkGpu(int index, const bulk::Capacity& capacity)
      : index_(index), own_streams_(capacity.streams) {
    Check(cudaGetDeviceProperties(&properties_, index), "to describe the GPU");
    // Streams that are made one after another get hardware queues of their own.
    for (Stream& stream : own_streams_) stream.handle = NewStream(index_);
    CreateStreams(capacity);
    bulk::LeaveRoomForSorts();
    const size_t scratch_bytes = bulk::ScratchBytes(capacity.tasks);
    for (int i = 0; i < capacity.streams; ++i) {
      own_streams_[i].memory =
          bulk::Carver::AllocateFor(*this, Memory::kDevice, [&](bulk::Carver& carver) {
            own_streams_[i].work =
                bulk::CarveWorkspace(carver, capacity.tasks, streams()[i].results.data());
            own_streams_[i].scratch = carver.Take<uint8_t>(scratch_bytes);
          });
    }
    Calibrate();
  }

  [[nodiscard]] std::string name() const override { return properties_.name; }
  [[nodiscard]] int width() const override { return 128 * properties_.multiProcessorCount; }

  void Start(int index, const bulk::Launch& launch) override {
    const Stream& stream = own_streams_[index];
    // Only our own threads launch, and to keep the context makes each later look at a stream cheap.
    if (CurrentContext() == nullptr) cudaSetDevice(index_);
    const OnGpu scope(index_);
    try {
      bulk::Enqueue(streams()[index], stream.work, launch, stream.scratch, stream.handle.get());
    } catch (const DeviceError&) {
      // A caller's buffer is not its own until the device has stopped.
      cudaStreamSynchronize(stream.handle.get());
      throw;
    }
  }

  [[nodiscard]] bool IsDone(int stream) override {
    const OnGpu scope(index_);
    const cudaError_t status = cudaStreamQuery(own_streams_[stream].handle.get());
    if (status != cudaErrorNotReady) Check(status, "in a kernel");
    return status == cudaSuccess;
  }

  [[nodiscard]] bulk::Allocation Allocate(Memory kind, size_t bytes) override {
    const OnGpu scope(index_);
    return kind == Memory::kPinned ? AllocatePinned(bytes) : AllocateOnDevice(bytes);
  }

  [[nodiscard]] Memory KindOf(const void* address) override {
    const OnGpu scope(index_);
    cudaPointerAttributes found = {};
    Check(cudaPointerGetAttributes(&found, address), "to look up a buffer");
    if (found.type == cudaMemoryTypeDevice && found.device != index_) {
      throw DeviceError("a buffer is on another GPU");
    }
    if (found.type == cudaMemoryTypeDevice) return Memory::kDevice;
    const bool pinned = found.type == cudaMemoryTypeHost && found.devicePointer == address;
    return pinned ? Memory::kPinned : Memory::kOrdinary;
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    const OnGpu scope(index_);
    StreamPtr stream = TakeCopyStream();
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.get()), "to copy");
    Check(cudaStreamSynchronize(stream.get()), "to copy");
    const std::lock_guard lock(mutex_);
    copy_streams_.push_back(std::move(stream));
  }

 private:
  struct Stream {
    bulk::Allocation memory;
    bulk::Workspace work;
    std::span<uint8_t> scratch;
    StreamPtr handle;  // Last, since its destructor waits.
  };

  // Once any thread has used cudaStreamPerThread, the driver's exit handler crashes in a forked
  // child.
  StreamPtr TakeCopyStream() {
    const std::lock_guard lock(mutex_);
    if (copy_streams_.empty()) return NewStream(index_);
    StreamPtr stream = std::move(copy_streams_.back());
    copy_streams_.pop_back();
    return stream;
  }

  // A failed allocation would otherwise be reported again, by the next launch through CUB.
  static void CheckAllocation(cudaError_t status, const char* doing) {
    if (status != cudaSuccess) cudaGetLastError();
    Check(status, doing);
  }

  [[nodiscard]] bulk::Allocation AllocatePinned(size_t bytes) const {
    void* start = nullptr;
    CheckAllocation(cudaHostAlloc(&start, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
                    "to pin host memory");
    Wipe(start, bytes);
    madvise(start, bytes, MADV_DONTDUMP);
    return {static_cast<uint8_t*>(start), [bytes, index = index_](uint8_t* memory) {
              const OnGpu scope(index);
              cudaDeviceSynchronize();  // As for memory on the device.
              Wipe(memory, bytes);
              cudaFreeHost(memory);
            }};
  }

  [[nodiscard]] bulk::Allocation AllocateOnDevice(size_t bytes) const {
    void* start = nullptr;
    CheckAllocation(cudaMalloc(&start, bytes), "to allocate GPU memory");
    const auto clear = [bytes](void* memory) {
      cudaMemsetAsync(memory, 0, bytes, cudaStreamLegacy);
      cudaStreamSynchronize(cudaStreamLegacy);
    };
    clear(start);
    return {static_cast<uint8_t*>(start), [clear, index = index_](uint8_t* memory) {
              const OnGpu scope(index);
              // A caller's stream may still read it. cudaFree would wait as long.
              cudaDeviceSynchronize();
              clear(memory);
              cudaFree(memory);
            }};
  }

  const int index_;
  cudaDeviceProp properties_ = {};
  std::vector<Stream> own_streams_;
  std::mutex mutex_;
  std::vector<StreamPtr> copy_streams_;  // Those not in use.
};

}  // namespace

std::unique_ptr<BulkDevice> OpenBulkGpu(int number, const bulk::Capacity& capacity) {
  const int index = ChooseGpu(number);
  Check(cudaSetDevice(index), "to start on the GPU");
  return std::make_unique<BulkGpu>(index, capacity);
}

}  // namespace gpussl
