#include "cuda/device/bulk_device.h"

#include <algorithm>
#include <thread>

#include "cuda/device/carver.h"
#include "cuda/device/device.h"
#include "cuda/device/launch_builder.h"

namespace gpussl {

void BulkDevice::CreateLanes(const bulk::Shape& shape) {
  using bulk::Carver;
  lanes_.resize(shape.lanes);
  for (bulk::Lane& lane : lanes_) {
    lane.host_memory = Carver::AllocateFor(*this, bulk::Memory::kPinned, [&](Carver& carver) {
      lane.tasks = carver.Take<bulk::Task>(shape.tasks);
      lane.keys = carver.Take<bulk::KeyMaterial>(shape.tasks);
      lane.moves_in = carver.Take<bulk::Move>(shape.tasks);
      lane.moves_out = carver.Take<bulk::Move>(shape.tasks);
      lane.results = carver.Take<bulk::Result>(shape.tasks);
      lane.staged_in = carver.Take<uint8_t>(shape.staging_bytes);
      lane.staged_out = carver.Take<uint8_t>(shape.staging_bytes);
    });
    lane.device_memory = Carver::AllocateFor(*this, bulk::Memory::kDevice, [&](Carver& carver) {
      lane.input = carver.Take<uint8_t>(shape.device_bytes);
      lane.output = carver.Take<uint8_t>(shape.device_bytes);
    });
  }
}

void BulkDevice::Calibrate() {
  using Clock = std::chrono::steady_clock;
  const auto time = [this](uint32_t length) {
    uint8_t* const scratch = lanes_[0].input.data();
    bulk::LaunchBuilder builder(lanes_[0]);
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
