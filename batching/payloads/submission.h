// A payload that has been accepted.
#pragma once

#include <gpussl/gpussl.h>

#include <memory>
#include <thread>
#include <vector>

#include "batching/payloads/buffers.h"
#include "batching/payloads/completion.h"
#include "batching/payloads/keys.h"
#include "batching/payloads/operations.h"
#include "cuda/device/launch_builder.h"

namespace gpussl::payloads {

// Each result starts with this status, so a message that is dropped keeps it.
inline constexpr gpussl_status kUnfinished = GPUSSL_NO_RESOURCES;

// All who may still touch the caller's memory share the Submission, so it is done when it is
// destroyed.
struct Submission {
  Submission(const gpussl_payload& given, bulk::Places where, const Costs& by_family, KeyMap named,
             std::vector<uint32_t> by_key, Buffers& engines)
      : payload(given),
        places(where),
        costs(by_family),
        keys(std::move(named)),
        order(std::move(by_key)),
        buffers(engines) {}
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { completion->Signal(); }

  [[nodiscard]] bool on_host() const {
    return places.input != bulk::Memory::kDevice && places.output != bulk::Memory::kDevice;
  }
  // Slices count in positions. IndexAt returns the index of the message that has one.
  [[nodiscard]] size_t IndexAt(size_t position) const {
    return order.empty() ? position : order[position];
  }
  [[nodiscard]] const gpussl_message& MessageAt(size_t position) const {
    return payload.messages[IndexAt(position)];
  }
  // Copy is between the engine's memory and the caller's, which is of that kind.
  void Copy(uint8_t* to, const uint8_t* from, size_t size, bulk::Memory kind) const {
    if (kind == bulk::Memory::kDevice) {
      buffers.Copy(to, from, size);
    } else {
      std::copy_n(from, size, to);
    }
  }

  const gpussl_payload payload;
  const bulk::Places places;
  const Costs costs;
  const KeyMap keys;
  const std::vector<uint32_t> order;  // From OrderByKey.
  Buffers& buffers;
  const std::thread::id thread = std::this_thread::get_id();
  const Time submitted = Clock::now();
  const std::shared_ptr<Completion> completion = std::make_shared<Completion>();
};

}  // namespace gpussl::payloads
