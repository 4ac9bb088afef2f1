// What stands behind a gpussl_engine.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>

#include "batching/common/devices/open.h"
#include "batching/common/tuning/tuning_file.h"
#include "batching/payloads/options.h"
#include "batching/payloads/queue.h"

namespace gpussl::payloads {

// Any thread may use an Engine.
class Engine {
 public:
  using BulkOpener = std::function<std::unique_ptr<BulkDevice>(int number, const bulk::Capacity&)>;
  using RsaOpener = std::function<std::unique_ptr<RsaDevice>(int number, RsaUse)>;

  explicit Engine(Options options, const BulkOpener& open_bulk = OpenBulkDevice,
                  const RsaOpener& open_rsa = OpenRsaDevice);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // A forked child has none of the engine's threads.
  [[nodiscard]] bool is_in_its_process() const { return process_ == getpid(); }
  [[nodiscard]] Buffers& buffers() { return buffers_; }
  [[nodiscard]] RsaKeys& rsa_keys() { return rsa_keys_; }

  // Submit throws Refusal before it has written anything.
  [[nodiscard]] std::shared_ptr<Completion> Submit(const gpussl_payload& payload);
  [[nodiscard]] std::string StatsJson();

  // Close finishes what was submitted, and ends the threads. It returns false if a device is hung.
  // To free memory would wait for that device, which may yet write to it, so the engine has then
  // wiped the host's secrets and must never be destroyed.
  [[nodiscard]] bool Close();

 private:
  struct Device {
    std::shared_ptr<BulkDevice> bulk;
    std::array<std::unique_ptr<Backend>, kFamilies> backends;
  };

  void Open(const Placement& placement, const BulkOpener& open_bulk, const RsaOpener& open_rsa);
  void Route(Slice all, const Cost& cost);

  const Options options_;
  const pid_t process_ = getpid();
  const size_t cores_ = CountProcessCores();
  Counters counters_ = {};
  std::string problem_;
  TuningInUse tuning_;
  Speeds speeds_;
  // These end from the bottom up.
  std::deque<Device> devices_;  // The first holds the buffers that are on a device.
  Buffers buffers_;
  RsaKeys rsa_keys_;
  Queue queue_;
  const std::shared_ptr<void> at_exit_;
  const Engine* next_hung_ = nullptr;
};

}  // namespace gpussl::payloads

// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct gpussl_engine : gpussl::payloads::Engine {
  using Engine::Engine;
};
