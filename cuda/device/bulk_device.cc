#include "cuda/device/bulk_device.h"

#include <algorithm>
#include <thread>

#include "cuda/device/carver.h"
#include "cuda/device/device.h"
#include "cuda/device/launch_builder.h"

namespace gpussl {

using bulk::Carver;

void BulkDevice::CreateStreams(const bulk::Capacity& capacity) {
  capacity_ = capacity;
  streams_.resize(capacity.streams);
  for (int i = 0; i < capacity.streams; ++i) {
    bulk::StreamMemory& stream = streams_[i];
    stream.lists = Carver::AllocateFor(*this, bulk::Memory::kPinned, [&](Carver& carver) {
      stream.tasks = carver.Take<bulk::Task>(capacity.tasks);
      stream.keys = carver.Take<bulk::KeyMaterial>(capacity.tasks);
      stream.moves_in = carver.Take<bulk::Move>(capacity.tasks);
      stream.moves_out = carver.Take<bulk::Move>(capacity.tasks);
      stream.results = carver.Take<bulk::Result>(capacity.tasks);
      stream.staging = stream.input = stream.output = carver.Take<uint8_t>(0);
    });
    if (!capacity.pools_on_demand) BulkDevice::TakePools(i);
  }
}

void BulkDevice::TakePools(int index) {
  bulk::StreamMemory& stream = streams_.at(index);
  if (!stream.host_pool && capacity_.staging_bytes != 0) {
    stream.host_pool = Allocate(bulk::Memory::kPinned, capacity_.staging_bytes);
    stream.staging = {stream.host_pool.get(), capacity_.staging_bytes};
  }
  if (!stream.device_pool) {
    stream.device_pool = Carver::AllocateFor(*this, bulk::Memory::kDevice, [&](Carver& carver) {
      stream.input = carver.Take<uint8_t>(capacity_.device_bytes);
      stream.output = carver.Take<uint8_t>(capacity_.device_bytes);
    });
  }
}

void BulkDevice::Calibrate() {
  using Clock = std::chrono::steady_clock;
  constexpr int kKib = 8;
  scratch_ = Allocate(bulk::Memory::kDevice, (kKib + 1) << 10);
  const auto time = [this](uint32_t length) {
    uint8_t* const scratch = scratch_.get();
    bulk::LaunchBuilder builder(streams_[0]);
    builder.AddKey().aes_bytes = 16;
    for (const bulk::Op op : {bulk::Op::kCbcEncrypt, bulk::Op::kCtr}) {
      const uint32_t bytes = op == bulk::Op::kCtr ? bulk::kAesBlock : length;
      uint8_t* const at = scratch + (op == bulk::Op::kCtr ? length : 0);
      builder.Add({.length = bytes, .input = at, .output = at, .op = op},
                  {bulk::Memory::kDevice, bulk::Memory::kDevice});
    }
    const auto start = Clock::now();
    Start(0, builder.launch());
    while (!IsDone(0)) {
      if (Clock::now() - start > std::chrono::seconds(60)) {
        throw DeviceError("the device did not finish its first kernel");
      }
      std::this_thread::yield();
    }
    return Clock::now() - start;
  };
  time(0);
  const auto empty = std::min(time(0), time(0));
  const auto full = std::min(time(kKib << 10), time(kKib << 10));
  kib_latency_ = std::max(full - empty, full / 2) / kKib;
}

}  // namespace gpussl
