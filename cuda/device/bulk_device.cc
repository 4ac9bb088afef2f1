#include "cuda/device/bulk_device.h"

#include <algorithm>
#include <thread>

#include "cuda/device/carver.h"
#include "cuda/device/device.h"
#include "cuda/device/launch_builder.h"

namespace gpussl {

void BulkDevice::CreateStreams(const bulk::Capacity& capacity) {
  using bulk::Carver;
  streams_.resize(capacity.streams);
  for (bulk::StreamMemory& stream : streams_) {
    stream.host_memory = Carver::AllocateFor(*this, bulk::Memory::kPinned, [&](Carver& carver) {
      stream.tasks = carver.Take<bulk::Task>(capacity.tasks);
      stream.keys = carver.Take<bulk::KeyMaterial>(capacity.tasks);
      stream.moves_in = carver.Take<bulk::Move>(capacity.tasks);
      stream.moves_out = carver.Take<bulk::Move>(capacity.tasks);
      stream.results = carver.Take<bulk::Result>(capacity.tasks);
      stream.staging = carver.Take<uint8_t>(capacity.staging_bytes);
    });
    stream.device_memory = Carver::AllocateFor(*this, bulk::Memory::kDevice, [&](Carver& carver) {
      stream.input = carver.Take<uint8_t>(capacity.device_bytes);
      stream.output = carver.Take<uint8_t>(capacity.device_bytes);
    });
  }
}

void BulkDevice::Calibrate() {
  using Clock = std::chrono::steady_clock;
  const auto time = [this](uint32_t length) {
    uint8_t* const scratch = streams_[0].input.data();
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
  constexpr int kKib = 8;
  time(0);
  const auto empty = std::min(time(0), time(0));
  const auto full = std::min(time(kKib << 10), time(kKib << 10));
  kib_latency_ = std::max(full - empty, full / 2) / kKib;
}

}  // namespace gpussl
