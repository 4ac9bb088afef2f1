#include "batching/payloads/validation.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "batching/payloads/message.h"
#include "batching/payloads/refusal.h"
#include "batching/payloads/rsa_padding.h"
#include "batching/payloads/work.h"

namespace gpussl::api {
namespace {

constexpr uint64_t kLongestMessage = uint64_t{1} << 48;  // So that no sum overflows.
constexpr uint64_t kLongestPlaintext = 1 << 14;          // These two are TLS's limits.
constexpr uint64_t kLongestRecord = bulk::kRecordHeader + kLongestPlaintext + 2048;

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

const char* WhyNotBulk(const gpussl_message& message) {
  using bulk::Op;
  const Op op = OpOf(message);
  const uint64_t length = message.input_length;
  const bool cbc = op == Op::kCbcEncrypt || op == Op::kCbcDecrypt;
  const bool padded = message.padding == GPUSSL_PADDING_PKCS7;
  if (message.padding != GPUSSL_PADDING_NONE && !(cbc && padded)) {
    return "that padding is not for this operation";
  }
  if (UsesAes(message) && message.key_length != 16 && message.key_length != 24 &&
      message.key_length != 32) {
    return "an AES key has 16, 24 or 32 bytes";
  }
  if (cbc && (op == Op::kCbcDecrypt || !padded) && length % bulk::kAesBlock != 0) {
    return "the input is not whole blocks of 16 bytes";
  }
  if (op == Op::kCbcDecrypt && padded && length == 0) return "a padded ciphertext is never empty";
  if (op == Op::kOpen) {
    constexpr uint64_t kAround = bulk::kRecordPrefix + bulk::kSha1Digest;
    const bool possible =
        length > kAround && length <= kLongestRecord && (length - kAround) % bulk::kAesBlock == 0;
    if (!possible) return "no encrypt-then-MAC record has that length";
  } else if (bulk::IsRecord(op)) {
    if (length > kLongestPlaintext) return "a record holds at most 16384 bytes";
    if (message.tls_version != 0x0302 && message.tls_version != 0x0303) {
      return "tls_version must be 0x0302 or 0x0303";
    }
  }
  return nullptr;
}

// A Checker looks each RSA key up once.
class Checker {
 public:
  explicit Checker(RsaKeys& keys) : keys_(keys) {}

  // Alone returns the output's size.
  uint64_t Alone(size_t index, const gpussl_message& message) {
    if (message.operation == 0 || message.operation > GPUSSL_RSA_DECRYPT) {
      throw Refusal(index, "the operation is unknown");
    }
    if (message.reserved != 0) throw Refusal(index, "the reserved field is not 0");
    if (message.input_length > kLongestMessage) {
      throw Refusal(index, "the input is impossibly long");
    }
    const RsaKey* key = nullptr;
    if (IsRsa(message)) {
      std::shared_ptr<RsaKey>& held = survey.rsa_keys[message.rsa_key];
      if (!held) held = keys_.Find(message.rsa_key);
      if (!held) throw Refusal(index, "there is no RSA key " + std::to_string(message.rsa_key));
      key = held.get();
    }
    if (const char* why = key != nullptr ? WhyNotRsa(message, *key) : WhyNotBulk(message)) {
      throw Refusal(index, why);
    }
    return OutputSize(message, key);
  }

  void Count(const gpussl_message& message) {
    ++(IsRsa(message) ? survey.rsa_messages : survey.bulk_messages);
    if (IsRsa(message)) return;
    survey.bulk_weight += WeightOf(message, Kind::kBulk);
    const bulk::Op op = OpOf(message);
    (bulk::IsSerial(op) ? survey.serial_bytes : survey.parallel_bytes) += message.input_length;
    uint64_t& longest = op < bulk::Op::kHmac ? survey.longest_aes : survey.longest_hash;
    if (bulk::IsSerial(op)) longest = std::max(longest, message.input_length);
  }

  Survey survey;

 private:
  RsaKeys& keys_;
};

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
  if (IsRsa(message)) return;
  if ((UsesAes(message) && !Fits(message.key_offset, message.key_length, payload.keys_size)) ||
      (UsesMac(message) &&
       !Fits(message.mac_key_offset, message.mac_key_length, payload.keys_size))) {
    throw Refusal(index, "its key is outside the key buffer");
  }
}

// What the checks learn of neighbouring descriptors.
struct Part {
  Survey survey;
  bool in_order = true;  // Each lies past the one before, so that none of them overlap.
  uintptr_t first_byte = UINTPTR_MAX, reached = 0;
  std::exception_ptr refusal;
};

Part CheckPart(const gpussl_payload& payload, RsaKeys& keys, size_t first, size_t end) {
  const auto [key_buffer, messages, results] = ListsOf(payload);
  const bool shared = Range(payload.input, 0, payload.input_size)
                          .Overlaps(Range(payload.output, 0, payload.output_size));
  Checker checker(keys);
  Part part;
  for (size_t i = first; i < end; ++i) {
    const gpussl_message& message = payload.messages[i];
    __builtin_prefetch(&payload.messages[std::min(i + 16, end - 1)]);
    const uint64_t output_size = checker.Alone(i, message);
    CheckBounds(payload, i, output_size);
    checker.Count(message);

    const Range input(payload.input, message.input_offset, message.input_length);
    const Range output(payload.output, message.output_offset, output_size);
    if (output.Overlaps(input) && output.start != input.start) {
      throw Refusal(i, "its output overlaps its input without starting at the same byte");
    }
    if (output.Overlaps(key_buffer) || output.Overlaps(messages) || output.Overlaps(results) ||
        input.Overlaps(results)) {
      throw Refusal(i, "its data overlaps the payload's keys, messages or results");
    }
    const uintptr_t start = std::min(output.start, (shared ? input : output).start);
    if (i == first) part.first_byte = start;
    part.in_order = part.in_order && start >= part.reached;
    part.reached = std::max(output.end, (shared ? input : output).end);
  }
  part.survey = std::move(checker.survey);
  return part;
}

// CheckOverlaps is for payloads whose messages are not in the order of their addresses.
void CheckOverlaps(const gpussl_payload& payload, Checker& checker) {
  std::vector<std::pair<Range, size_t>> outputs;
  outputs.reserve(payload.count);
  for (size_t i = 0; i < payload.count; ++i) {
    const Range output(payload.output, payload.messages[i].output_offset,
                       checker.Alone(i, payload.messages[i]));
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

uint64_t OutputSize(const gpussl_message& message, const RsaKey* key) {
  if (key == nullptr) {
    return bulk::OutputBytes(OpOf(message), message.input_length, Finishes(message));
  }
  return message.padding == GPUSSL_PADDING_TLS_PREMASTER ? kPremasterBytes : key->modulus.size();
}

uint64_t CheckAlone(const gpussl_message& message, RsaKeys& keys) {
  return Checker(keys).Alone(0, message);
}

void Survey::Add(Survey other) {
  rsa_keys.merge(other.rsa_keys);
  rsa_messages += other.rsa_messages;
  bulk_messages += other.bulk_messages;
  bulk_weight += other.bulk_weight;
  serial_bytes += other.serial_bytes;
  parallel_bytes += other.parallel_bytes;
  longest_aes = std::max(longest_aes, other.longest_aes);
  longest_hash = std::max(longest_hash, other.longest_hash);
}

Survey CheckPayload(const gpussl_payload& payload, RsaKeys& keys, Workers& workers) {
  CheckBuffers(payload);
  // No copy can start until every descriptor has passed, so a long list is checked by several
  // threads.
  constexpr size_t kInAPart = 4096;
  std::vector<Part> parts(payload.count / kInAPart + 1);
  const auto check = [&](size_t i) {
    try {
      parts[i] =
          CheckPart(payload, keys, i * kInAPart, std::min((i + 1) * kInAPart, payload.count));
    } catch (...) {
      parts[i].refusal = std::current_exception();
    }
  };
  parts.size() > 1 ? workers.Share(parts.size(), check) : check(0);

  Checker checker(keys);
  bool in_order = true;
  uintptr_t reached = 0;
  for (Part& part : parts) {
    if (part.refusal) std::rethrow_exception(part.refusal);
    in_order = in_order && part.in_order && part.first_byte >= reached;
    reached = part.reached;
    checker.survey.Add(std::move(part.survey));
  }
  if (!in_order) CheckOverlaps(payload, checker);
  return std::move(checker.survey);
}

}  // namespace gpussl::api
