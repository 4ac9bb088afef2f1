// What stands behind a gpussl_engine.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>

#include "batching/api/buffers.h"
#include "batching/api/device_path.h"
#include "batching/api/options.h"
#include "batching/api/rsa_path.h"
#include "batching/api/validation.h"

namespace gpussl::api {

// Any thread may use an Engine. Its destructor finishes what was submitted.
class Engine {
 public:
  using Opener = std::function<std::unique_ptr<BulkDevice>(int number, const bulk::Shape&)>;

  explicit Engine(const Options& options, const Opener& open = OpenBulkDevice);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // A forked child has none of the engine's threads.
  [[nodiscard]] bool is_in_its_process() const { return process_ == getpid(); }
  [[nodiscard]] Buffers& buffers() { return *buffers_; }
  [[nodiscard]] RsaKeys& rsa_keys() { return rsa_keys_; }

  // Submit throws Refusal before it has written anything.
  [[nodiscard]] std::shared_ptr<Completion> Submit(const gpussl_payload& payload);
  [[nodiscard]] std::string StatsJson();

 private:
  [[nodiscard]] std::optional<CpuReason> WhyNoDevice() const;
  [[nodiscard]] std::optional<CpuReason> WhyCpu(const Job& job, const Survey& survey);

  const Offload offload_;
  const pid_t process_ = getpid();
  Counters counters_ = {};
  RsaKeys rsa_keys_;
  std::string problem_;
  std::shared_ptr<BulkDevice> device_;
  std::optional<Buffers> buffers_;
  Workers workers_;
  CpuPath cpu_;
  std::optional<DevicePath> device_path_;  // Last, since it hands work to the workers.
};

}  // namespace gpussl::api

// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct gpussl_engine : gpussl::api::Engine {
  using Engine::Engine;
};
