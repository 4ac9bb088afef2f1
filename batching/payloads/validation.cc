#include "batching/payloads/validation.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "batching/payloads/refusal.h"

namespace gpussl::payloads {
namespace {

constexpr uint64_t kLongestMessage = uint64_t{1} << 48;  // So that no sum overflows.

struct Range {
  uintptr_t start = 0, end = 0;

  Range(const void* base, uint64_t offset, uint64_t length)
      : start(reinterpret_cast<uintptr_t>(base) + offset), end(start + length) {}
  [[nodiscard]] bool empty() const { return start == end; }
  [[nodiscard]] bool Overlaps(const Range& other) const {
    return std::max(start, other.start) < std::min(end, other.end);
  }
};

bool Fits(uint64_t offset, uint64_t length, uint64_t size) {
  return offset <= size && length <= size - offset;
}

// CheckOne returns the private key, if there is one, and the output's size.
std::pair<const EngineKey*, uint64_t> CheckOne(size_t index, const gpussl_message& message,
                                               const KeyMap& keys) {
  if (!IsKnown(message)) throw Refusal(index, "the operation is unknown");
  if (message.reserved != 0) throw Refusal(index, "the reserved field is not 0");
  if (message.input_length > kLongestMessage) throw Refusal(index, "the input is impossibly long");
  const Operation& operation = OperationOf(message);
  const EngineKey* key = nullptr;
  if (operation.uses_private_key) {
    const auto found = keys.find(message.private_key);
    if (found == keys.end()) throw Refusal(index, NoSuchKey(message.private_key));
    key = found->second.get();
  }
  if (const char* why = operation.why_not(message, key)) throw Refusal(index, why);
  return {key, operation.output_size(message, key)};
}

struct Lists {
  Range keys, messages, results;
};

Lists ListsOf(const gpussl_payload& payload) {
  return {{payload.keys, 0, payload.keys_size},
          {payload.messages, 0, payload.count * sizeof(gpussl_message)},
          {payload.results, 0, payload.count * sizeof(gpussl_result)}};
}

void CheckBuffers(const gpussl_payload& payload) {
  const auto require = [](const void* start, size_t count, size_t each, const std::string& name) {
    if (count != 0 && start == nullptr) throw Refusal("the payload's " + name + " is null");
    if (count > (UINTPTR_MAX - reinterpret_cast<uintptr_t>(start)) / each) {
      throw Refusal("the payload's " + name + " has an impossible size");
    }
  };
  require(payload.input, payload.input_size, 1, "input");
  require(payload.output, payload.output_size, 1, "output");
  require(payload.keys, payload.keys_size, 1, "keys");
  require(payload.messages, payload.count, sizeof(gpussl_message), "messages");
  require(payload.results, payload.count, sizeof(gpussl_result), "results");
  const auto [keys, messages, results] = ListsOf(payload);
  if (results.Overlaps(messages) || results.Overlaps(keys)) {
    throw Refusal("the payload's results overlap its messages or keys");
  }
}

void CheckBounds(const gpussl_payload& payload, size_t index, uint64_t output_size) {
  const gpussl_message& message = payload.messages[index];
  if (!Fits(message.input_offset, message.input_length, payload.input_size)) {
    throw Refusal(index, "its input is outside the input buffer");
  }
  if (!Fits(message.output_offset, output_size, payload.output_size)) {
    throw Refusal(index, "its output of " + std::to_string(output_size) +
                             " bytes is outside the output buffer");
  }
  const Operation& operation = OperationOf(message);
  if ((operation.uses_aes && !Fits(message.key_offset, message.key_length, payload.keys_size)) ||
      (operation.mac != GPUSSL_DIGEST_NONE &&
       !Fits(message.mac_key_offset, message.mac_key_length, payload.keys_size))) {
    throw Refusal(index, "its key is outside the key buffer");
  }
}

// What the checks learn of neighbouring descriptors.
struct Part {
  Costs costs = {};
  bool in_order = true;  // Each lies past the one before, so that none of them overlap.
  uintptr_t first_byte = UINTPTR_MAX;
  uintptr_t reached = 0;
  size_t changes_of_key = 0;
  std::exception_ptr refusal;
};

Part CheckPart(const gpussl_payload& payload, const KeyMap& keys, const Speeds& speeds,
               size_t first, size_t end) {
  const auto [key_buffer, messages, results] = ListsOf(payload);
  const bool shared = Range(payload.input, 0, payload.input_size)
                          .Overlaps(Range(payload.output, 0, payload.output_size));
  Part part;
  for (size_t i = first; i < end; ++i) {
    const gpussl_message& message = payload.messages[i];
    __builtin_prefetch(&payload.messages[std::min(i + 16, end - 1)]);
    const auto [key, output_size] = CheckOne(i, message, keys);
    CheckBounds(payload, i, output_size);
    const Operation& operation = OperationOf(message);
    operation.add_cost(message, key, speeds, part.costs[FamilyOf(message)]);
    if (i != 0 && message.private_key != payload.messages[i - 1].private_key) ++part.changes_of_key;

    const Range input(payload.input, message.input_offset, message.input_length);
    const Range output(payload.output, message.output_offset, output_size);
    if (output.Overlaps(input) && output.start != input.start) {
      throw Refusal(i, "its output overlaps its input without starting at the same byte");
    }
    if (output.Overlaps(key_buffer) || output.Overlaps(messages) || output.Overlaps(results) ||
        input.Overlaps(results)) {
      throw Refusal(i, "its data overlaps the payload's keys, messages or results");
    }
    // An input in another buffer is out of every output's way.
    const Range& also = shared ? input : output;
    const uintptr_t start = std::min(output.start, also.start);
    if (i == first) part.first_byte = start;
    part.in_order = part.in_order && start >= part.reached;
    part.reached = std::max(output.end, also.end);
  }
  return part;
}

// CheckOverlaps is for payloads whose messages are not in the order of their addresses.
void CheckOverlaps(const gpussl_payload& payload, const KeyMap& keys) {
  std::vector<std::pair<Range, size_t>> outputs;
  outputs.reserve(payload.count);
  for (size_t i = 0; i < payload.count; ++i) {
    const Range output(payload.output, payload.messages[i].output_offset,
                       CheckOne(i, payload.messages[i], keys).second);
    if (!output.empty()) outputs.emplace_back(output, i);
  }
  std::ranges::sort(outputs, {},
                    [](const auto& each) { return std::pair(each.first.start, each.second); });
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (!outputs[i].first.Overlaps(outputs[i - 1].first)) continue;
    const auto [earlier, later] = std::minmax(outputs[i].second, outputs[i - 1].second);
    throw Refusal(later, "its output overlaps that of descriptor " + std::to_string(earlier));
  }
  for (size_t i = 0; i < payload.count; ++i) {
    const Range input(payload.input, payload.messages[i].input_offset,
                      payload.messages[i].input_length);
    auto other = std::ranges::upper_bound(outputs, input.start, {},
                                          [](const auto& each) { return each.first.end; });
    if (other != outputs.end() && other->second == i) ++other;
    if (other != outputs.end() && other->first.Overlaps(input)) {
      throw Refusal(i,
                    "its input overlaps the output of descriptor " + std::to_string(other->second));
    }
  }
}

}  // namespace

uint64_t CheckAlone(const gpussl_message& message, Keys& keys) {
  return CheckOne(0, message, keys.For({&message, 1})).second;
}

Survey CheckPayload(const gpussl_payload& payload, Keys& keys, const Speeds& speeds,
                    LoopRunner& loops) {
  CheckBuffers(payload);
  Survey survey = {.keys = keys.For({payload.messages, payload.count})};
  // No copy can start until every descriptor has passed, so a long list is checked by several
  // threads.
  constexpr size_t kInAPart = 4096;
  std::vector<Part> parts((payload.count + kInAPart - 1) / kInAPart);
  const auto check = [&](size_t i) {
    try {
      parts[i] = CheckPart(payload, survey.keys, speeds, i * kInAPart,
                           std::min((i + 1) * kInAPart, payload.count));
    } catch (...) {
      parts[i].refusal = std::current_exception();
    }
  };
  loops.ParallelFor(parts.size(), std::cref(check));

  bool in_order = true;
  uintptr_t reached = 0;
  for (Part& part : parts) {
    if (part.refusal) std::rethrow_exception(part.refusal);
    in_order = in_order && part.in_order && part.first_byte >= reached;
    reached = part.reached;
    survey.changes_of_key += part.changes_of_key;
    for (size_t i = 0; i < kFamilies; ++i) survey.costs[i].Add(part.costs[i]);
  }
  if (!in_order) CheckOverlaps(payload, survey.keys);
  // A payload keeps its keys from being wiped, which one that uses none must not.
  if (survey.costs[kBulkFamily].messages == payload.count) survey.keys.clear();
  return survey;
}

}  // namespace gpussl::payloads
