#include "cuda/gpu/gpu_bulk_device.h"

#include <sys/mman.h>

#include <mutex>

#include "cuda/base/wiped.h"
#include "cuda/bulk/workspace.h"
#include "cuda/device/bulk_secrets.h"
#include "cuda/device/carver.h"
#include "cuda/device/device.h"
#include "cuda/gpu/bulk_kernels.h"
#include "cuda/gpu/runtime.h"

namespace gpussl {
namespace {

using bulk::Memory;

struct FinishAndDestroy {
  void operator()(cudaStream_t stream) const {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
};
using StreamPtr = std::unique_ptr<CUstream_st, FinishAndDestroy>;

StreamPtr NewStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to create a stream");
  return StreamPtr(stream);
}

class BulkGpu final : public BulkDevice {
 public:
  BulkGpu(int index, const bulk::Shape& shape) : index_(index), streams_(shape.lanes) {
    Check(cudaGetDeviceProperties(&properties_, index), "to describe the GPU");
    // Streams that are made one after another get hardware queues of their own.
    for (Stream& stream : streams_) stream.handle = NewStream();
    CreateLanes(shape);
    const size_t scratch_bytes = bulk::ScratchBytes(shape.tasks);
    for (int i = 0; i < shape.lanes; ++i) {
      streams_[i].memory =
          bulk::Carver::AllocateFor(*this, Memory::kDevice, [&](bulk::Carver& carver) {
            streams_[i].work = bulk::CarveWorkspace(carver, shape.tasks, lanes()[i].results.data());
            streams_[i].scratch = carver.Take<uint8_t>(scratch_bytes);
          });
    }
    Calibrate();
  }

  [[nodiscard]] std::string name() const override { return properties_.name; }
  [[nodiscard]] int width() const override { return 128 * properties_.multiProcessorCount; }

  void Start(int index, const bulk::Launch& launch) override {
    const bulk::Lane& lane = lanes()[index];
    bulk::Workspace& work = streams_[index].work;
    cudaStream_t stream = streams_[index].handle.get();
    const auto upload = [stream](auto* to, auto from) {
      bulk::EnqueueMove({reinterpret_cast<const uint8_t*>(from.data()),
                         reinterpret_cast<uint8_t*>(to), from.size_bytes()},
                        stream);
    };
    work.counts = launch.counts;
    try {
      upload(work.tasks, lane.tasks.first(launch.counts.tasks));
      upload(work.keys, lane.keys.first(launch.counts.keys));
      bulk::EnqueueMoves(lane.moves_in.first(launch.moves_in), stream);
      bulk::EnqueueKernels(work, streams_[index].scratch, stream);
      bulk::EnqueueMoves(lane.moves_out.first(launch.moves_out), stream);
      bulk::EnqueueWipes(bulk::SecretsOf(lane, work, launch), stream);
    } catch (const DeviceError&) {
      // A caller's buffer is not its own until the device has stopped.
      cudaStreamSynchronize(stream);
      throw;
    }
  }

  [[nodiscard]] bool IsDone(int lane) override {
    const cudaError_t status = cudaStreamQuery(streams_[lane].handle.get());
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
    if (copy_streams_.empty()) return NewStream();
    StreamPtr stream = std::move(copy_streams_.back());
    copy_streams_.pop_back();
    return stream;
  }

  // A failed allocation would otherwise be reported again, by the next launch through CUB.
  static void CheckAllocation(cudaError_t status, const char* doing) {
    if (status != cudaSuccess) cudaGetLastError();
    Check(status, doing);
  }

  static bulk::Allocation AllocatePinned(size_t bytes) {
    void* start = nullptr;
    CheckAllocation(cudaHostAlloc(&start, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
                    "to pin host memory");
    Wipe(start, bytes);
    madvise(start, bytes, MADV_DONTDUMP);
    return {static_cast<uint8_t*>(start), [bytes](uint8_t* memory) {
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
              clear(memory);
              cudaFree(memory);
            }};
  }

  const int index_;
  cudaDeviceProp properties_ = {};
  std::vector<Stream> streams_;
  std::mutex mutex_;
  std::vector<StreamPtr> copy_streams_;  // Those not in use.
};

}  // namespace

std::unique_ptr<BulkDevice> OpenBulkGpu(int number, const bulk::Shape& shape) {
  const int index = ChooseGpu(number);
  Check(cudaSetDevice(index), "to start on the GPU");
  return std::make_unique<BulkGpu>(index, shape);
}

}  // namespace gpussl
