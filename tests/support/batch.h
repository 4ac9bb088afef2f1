// Payloads for the batch API, and what the default provider makes of the same messages.
#pragma once

#include <gpussl/gpussl.h>

#include <ostream>
#include <random>
#include <vector>

#include "tests/support/streams.h"

namespace gpussl::test {

// Check throws, with gpussl's error, unless `status` is GPUSSL_OK.
void Check(gpussl_status status);

using EnginePtr = OsslPtr<gpussl_engine, gpussl_close>;
EnginePtr OpenEngine(const SettingMap& settings);
std::string StatsOf(gpussl_engine* engine);
// SplitOf sums over the algorithms.
Split SplitOf(const std::string& stats);

// A message with its own data and keys. Its offsets and lengths follow from those.
struct Item {
  gpussl_message message = {};
  Bytes input, key, mac_key;
};

struct Outcome {
  gpussl_status status = GPUSSL_OK;
  Bytes output;

  bool operator==(const Outcome&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Outcome& outcome);
};

// Expected takes an item other than RSA.
Outcome Expected(const Context& stock, const Item& item);
// RandomItem is of any operation other than RSA. Some have bad padding or a bad MAC.
Item RandomItem(const Context& stock, std::mt19937& random, size_t longest);

inline constexpr auto kOrdinaryMemory = static_cast<gpussl_memory>(0);

struct Layout {
  gpussl_memory input = kOrdinaryMemory, output = kOrdinaryMemory;
  bool in_place = false;
  bool scattered = false;  // With gaps, and out of order.
};

// A Payload lays items out in buffers. Equal keys share their place.
class Payload {
 public:
  Payload(gpussl_engine* engine, const std::vector<Item>& items, Layout layout = {});
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;

  [[nodiscard]] gpussl_job* Submit();
  // Outcomes throws if a byte outside the outputs has changed.
  [[nodiscard]] std::vector<Outcome> Outcomes() const;
  [[nodiscard]] std::vector<Outcome> Run();

  std::vector<gpussl_message> messages;
  std::vector<gpussl_result> results;
  gpussl_payload payload = {};

 private:
  std::shared_ptr<void> Place(gpussl_memory kind, const Bytes& bytes);

  gpussl_engine* const engine_;
  Bytes keys_, output_before_;
  std::vector<uint64_t> output_sizes_;
  std::shared_ptr<void> input_, output_;
};

}  // namespace gpussl::test
