// What stands behind a gpussl_engine.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>

#include "batching/common/devices/open.h"
#include "batching/common/tuning/tuning_file.h"
#include "batching/payloads/buffers.h"
#include "batching/payloads/device_path.h"
#include "batching/payloads/options.h"
#include "batching/payloads/rsa_path.h"
#include "batching/payloads/validation.h"
#include "batching/payloads/wide_path.h"

namespace gpussl::api {

// Any thread may use an Engine. Its destructor finishes what was submitted.
class Engine {
 public:
  using Opener = std::function<std::unique_ptr<BulkDevice>(int number, const bulk::Capacity&)>;

  explicit Engine(const Options& options, const Opener& open = OpenBulkDevice,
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

 private:
  [[nodiscard]] std::optional<CpuReason> WhyNoDevice() const;
  void SubmitRsa(const std::shared_ptr<Work>& work, const RsaKeyMap& keys);
  void SubmitBulk(const std::shared_ptr<Work>& work, const Job& job, const Survey& survey);
  [[nodiscard]] size_t assistants() const;

  const Offload offload_;
  const pid_t process_ = getpid();
  Counters counters_ = {};
  RsaKeys rsa_keys_;
  std::string problem_;
  TuningInUse tuning_;
  Buffers buffers_;
  // These end from the bottom up: devices hand work to the workers, who run the two paths.
  CpuPath cpu_;
  RsaPath rsa_;
  Workers workers_;
  std::deque<DevicePath> devices_;  // The first holds the buffers that are on a device.
  std::deque<DevicePath>
      seconds_;  // By device: one thread cannot feed it a large payload fast enough.
  std::deque<WidePath> wide_;
};

}  // namespace gpussl::api

// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct gpussl_engine : gpussl::api::Engine {
  using Engine::Engine;
};
