// What stands behind a gpussl_engine.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>

#include "batching/payloads/at_exit.h"
#include "batching/payloads/devices.h"
#include "batching/payloads/options.h"
#include "batching/payloads/queue.h"
#include "batching/payloads/validation.h"

namespace gpussl::payloads {

// Any thread may use an Engine.
class Engine {
 public:
  explicit Engine(Options options, Openers openers = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // A forked child has none of the engine's threads.
  [[nodiscard]] bool is_in_its_process() const { return process_ == getpid(); }
  [[nodiscard]] Keys& keys() { return keys_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }

  // The devices start when something first needs them, so that an engine whose work cannot use
  // them never starts CUDA.
  const Devices& StartDevices();

  // AddKey returns the key's handle, and starts the devices if they can use it. It throws
  // Refusal for a reference that the daemon will not serve.
  [[nodiscard]] uint32_t AddKey(std::shared_ptr<EngineKey> key);

  [[nodiscard]] void* Allocate(bulk::Memory kind, size_t size);
  void Free(void* buffer) { buffers_.Free(buffer); }
  void Copy(void* to, const void* from, size_t size);

  // Submit throws Refusal before it has written anything.
  [[nodiscard]] std::shared_ptr<Completion> Submit(const gpussl_payload& payload);
  // These two start no device. Problem says why one that was wanted is not in use.
  [[nodiscard]] bool has_device() const;
  [[nodiscard]] std::string Problem();
  [[nodiscard]] std::string StatsJson();

  // Close finishes what was submitted, and ends the threads. It returns false if a device is hung.
  // To free memory would wait for that device, which may yet write to it, so the engine has then
  // wiped the host's secrets and must never be destroyed.
  [[nodiscard]] bool Close();

 private:
  [[nodiscard]] std::shared_ptr<HeldPipeline> Daemon();
  void StartDevicesIfTheyHold(const void* buffer, size_t size);
  [[nodiscard]] Survey Check(const gpussl_payload& payload);
  void Route(Slice all);

  const Options options_;
  const Openers openers_;
  const pid_t process_ = getpid();
  const size_t cores_ = CountProcessCores();
  Counters counters_ = {};
  std::mutex connecting_;
  std::shared_ptr<HeldPipeline> daemon_;  // From the first reference on.
  std::mutex starting_;
  std::atomic<const Devices*> started_ = nullptr;
  // These end from the bottom up.
  std::optional<Devices> devices_;  // Only StartDevices may look before started_ is set.
  Buffers buffers_;
  Keys keys_;
  Queue queue_;
  const HaltAtExit halt_at_exit_;
  const Engine* next_hung_ = nullptr;
};

}  // namespace gpussl::payloads

// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct gpussl_engine : gpussl::payloads::Engine {
  using Engine::Engine;
};
