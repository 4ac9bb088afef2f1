#include "tests/support/batch.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace gpussl::test {
namespace {

Bytes BigEndian(uint64_t value, int size) {
  Bytes bytes(size);
  for (int i = 0; i < size; ++i) bytes[i] = static_cast<uint8_t>(value >> 8 * (size - 1 - i));
  return bytes;
}

Bytes Sealed(const Context& stock, const Item& item, bool mac_first, size_t extra_blocks = 0) {
  const gpussl_message& message = item.message;
  const Bytes kind = Join({{message.content_type}, BigEndian(message.tls_version, 2)});
  const auto with_mac = [&](const Bytes& covered) {
    const Bytes all =
        Join({BigEndian(message.sequence, 8), kind, BigEndian(covered.size(), 2), covered});
    return Join({covered, HmacOf(stock, item.mac_key, all)});
  };
  Bytes plain = mac_first ? with_mac(item.input) : item.input;
  const size_t padding = 16 * (1 + extra_blocks) - plain.size() % 16;
  plain.insert(plain.end(), padding, static_cast<uint8_t>(padding - 1));
  Bytes fragment = Join({Bytes(message.iv, message.iv + 16),
                         Aes(stock, "CBC", true, false, item.key, message.iv, plain).value()});
  if (!mac_first) fragment = with_mac(fragment);
  return Join({kind, BigEndian(fragment.size(), 2), fragment});
}

Outcome Opened(const Context& stock, const Item& item) {
  const Bytes& record = item.input;
  const Bytes covered(record.begin() + 5, record.end() - 20);
  const Bytes all =
      Join({BigEndian(item.message.sequence, 8), Bytes(record.begin(), record.begin() + 3),
            BigEndian(covered.size(), 2), covered});
  if (HmacOf(stock, item.mac_key, all) != Bytes(record.end() - 20, record.end()) ||
      record.size() != 5U + (record[3] << 8 | record[4])) {
    return {GPUSSL_BAD_RECORD};
  }
  Bytes plain = Aes(stock, "CBC", false, false, item.key, covered.data(),
                    Bytes(covered.begin() + 16, covered.end()))
                    .value();
  const ptrdiff_t padding = plain.back() + 1;
  if (padding > std::ssize(plain) ||
      std::count(plain.end() - padding, plain.end(), plain.back()) != padding) {
    return {GPUSSL_BAD_RECORD};
  }
  plain.resize(plain.size() - padding);
  return {GPUSSL_OK, plain};
}

}  // namespace

void Check(gpussl_status status) {
  if (status != GPUSSL_OK) throw std::runtime_error(gpussl_last_error());
}

EnginePtr OpenEngine(const SettingMap& settings) {
  std::vector<std::string> texts;
  for (const auto& [name, value] : settings) texts.push_back(name + "=" + value);
  std::vector<const char*> list(texts.size() + 1);
  std::ranges::transform(texts, list.begin(), &std::string::c_str);
  gpussl_engine* engine = nullptr;
  Check(gpussl_open(list.data(), &engine));
  return EnginePtr(engine);
}

std::string StatsOf(gpussl_engine* engine) {
  std::vector<char> text(8192);
  gpussl_stats(engine, text.data(), text.size());
  return text.data();
}

Split SplitOf(const std::string& stats) {
  Split split;
  for (const char* algorithm : {"rsa", "aes", "hmac", "ecdsa", "eddsa", "mldsa"}) {
    split.device += NumberIn(CountersOf(stats, algorithm), "device");
    split.cpu += NumberIn(CountersOf(stats, algorithm), "cpu");
  }
  return split;
}

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  out << gpussl_status_text(outcome.status) << ", " << outcome.output.size() << " bytes"
      << std::hex;
  for (size_t i = 0; i < std::min<size_t>(outcome.output.size(), 24); ++i) {
    out << ' ' << +outcome.output[i];
  }
  return out << std::dec;
}

Outcome Expected(const Context& stock, const Item& item) {
  const int operation = item.message.operation;
  if (operation == GPUSSL_HMAC_SHA1) return {GPUSSL_OK, HmacOf(stock, item.mac_key, item.input)};
  if (operation == GPUSSL_HMAC_SHA256)
    return {GPUSSL_OK, HmacOf(stock, item.mac_key, item.input, "SHA256")};
  if (operation == GPUSSL_OPEN_ENCRYPT_THEN_MAC) return Opened(stock, item);
  if (operation > GPUSSL_HMAC_SHA1) {
    return {GPUSSL_OK, Sealed(stock, item, operation == GPUSSL_SEAL_MAC_THEN_ENCRYPT)};
  }
  constexpr const char* kModes[] = {"", "CBC", "CBC", "CTR", "CFB", "CFB", "OFB"};
  const bool decrypts = operation == GPUSSL_AES_CBC_DECRYPT || operation == GPUSSL_AES_CFB_DECRYPT;
  const std::optional<Bytes> output =
      Aes(stock, kModes[operation], !decrypts, item.message.padding != 0, item.key, item.message.iv,
          item.input);
  return output ? Outcome{GPUSSL_OK, *output} : Outcome{GPUSSL_BAD_PADDING};
}

Item RandomItem(const Context& stock, std::mt19937& random, size_t longest) {
  const auto bytes = [&](size_t size) {
    Bytes made(size);
    std::ranges::generate(made, [&] { return static_cast<uint8_t>(random()); });
    return made;
  };
  Item item;
  gpussl_message& message = item.message;
  message.operation = random() % (GPUSSL_OPEN_ENCRYPT_THEN_MAC + 1);
  if (message.operation == 0) message.operation = GPUSSL_HMAC_SHA256;
  const bool hmac =
      message.operation == GPUSSL_HMAC_SHA1 || message.operation == GPUSSL_HMAC_SHA256;
  message.sequence = uint64_t{random()} << 32 | random();
  message.tls_version = 0x0302 + random() % 2;
  message.content_type = 20 + random() % 4;
  std::ranges::copy(bytes(16), message.iv);
  item.key = bytes(16 + 8 * (random() % 3));
  item.mac_key = bytes(random() % 140);
  if (item.mac_key.empty() && hmac) item.key.clear();
  if (message.operation > GPUSSL_HMAC_SHA1 && !hmac) longest = std::min<size_t>(longest, 16384);
  const size_t top = random() % 2 == 0 ? longest : std::min<size_t>(longest, 200);
  item.input = bytes(random() % (top + 1));

  if (message.operation <= GPUSSL_AES_CBC_DECRYPT) {
    message.padding = random() % 2;
    if (message.padding == GPUSSL_PADDING_NONE) item.input.resize(item.input.size() / 16 * 16);
  }
  if (message.operation == GPUSSL_OPEN_ENCRYPT_THEN_MAC) {
    item.input = Sealed(stock, item, /*mac_first=*/false, random() % 16);
    if (random() % 4 == 0) item.input[random() % item.input.size()] ^= 1 << random() % 8;
  } else if (message.operation == GPUSSL_AES_CBC_DECRYPT && message.padding != 0) {
    item.input = Aes(stock, "CBC", true, true, item.key, message.iv, item.input).value();
    if (random() % 4 == 0) {
      item.input[item.input.size() - 1 - random() % std::min<size_t>(item.input.size(), 32)] ^= 1;
    }
  }
  return item;
}

Payload::Payload(gpussl_engine* engine, const std::vector<Item>& items, Layout layout)
    : messages(items.size()), results(items.size()), engine_(engine), output_sizes_(items.size()) {
  std::mt19937 random(items.size());
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  if (layout.scattered) std::ranges::shuffle(order, random);
  std::map<Bytes, uint32_t> key_offsets;
  const auto place_key = [&](const Bytes& key) {
    const auto [entry, fresh] = key_offsets.try_emplace(key, keys_.size());
    if (fresh) keys_.insert(keys_.end(), key.begin(), key.end());
    return std::pair(entry->second, key.size());
  };

  Bytes input;
  for (const size_t i : order) {
    gpussl_message& message = messages[i] = items[i].message;
    std::tie(message.key_offset, message.key_length) = place_key(items[i].key);
    std::tie(message.mac_key_offset, message.mac_key_length) = place_key(items[i].mac_key);
    message.input_length = items[i].input.size();
    Check(gpussl_output_size(engine, &message, &output_sizes_[i]));
    for (Bytes* buffer : {&input, &output_before_}) {
      buffer->resize(buffer->size() + (layout.scattered ? random() % 40 : 0), 0xee);
    }
    message.input_offset = input.size();
    message.output_offset = (layout.in_place ? input : output_before_).size();
    input.insert(input.end(), items[i].input.begin(), items[i].input.end());
    Bytes& output = layout.in_place ? input : output_before_;
    output.resize(std::max(output.size(), message.output_offset + output_sizes_[i]), 0xee);
  }
  if (layout.in_place) output_before_ = input;
  input_ = Place(layout.input, input);
  output_ = layout.in_place ? input_ : Place(layout.output, output_before_);
  payload = {input_.get(), input.size(),    output_.get(),  output_before_.size(), keys_.data(),
             keys_.size(), messages.data(), results.data(), messages.size()};
}

std::shared_ptr<void> Payload::Place(gpussl_memory kind, const Bytes& bytes) {
  if (kind == kOrdinaryMemory) {
    const auto copy = std::make_shared<Bytes>(bytes);
    return {copy, copy->data()};
  }
  void* buffer = nullptr;
  Check(gpussl_alloc(engine_, kind, bytes.size(), &buffer));
  Check(gpussl_copy(engine_, buffer, bytes.data(), bytes.size()));
  return {buffer, [engine = engine_](void* each) { gpussl_free(engine, each); }};
}

gpussl_job* Payload::Submit() {
  gpussl_job* job = nullptr;
  Check(gpussl_submit(engine_, &payload, &job, nullptr));
  return job;
}

std::vector<Outcome> Payload::Outcomes() const {
  Bytes output(output_before_.size());
  Check(gpussl_copy(engine_, output.data(), output_.get(), output.size()));
  std::vector<Outcome> outcomes;
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto offset = static_cast<ptrdiff_t>(messages[i].output_offset);
    const auto start = output.begin() + offset;
    const auto size = static_cast<ptrdiff_t>(output_sizes_[i]);
    Require(results[i].length <= output_sizes_[i], "keeping within the output");
    Require(results[i].status != GPUSSL_BAD_RECORD || std::count(start, start + size, 0) == size,
            "withholding a bad record");
    outcomes.push_back(
        {results[i].status, Bytes(start, start + static_cast<ptrdiff_t>(results[i].length))});
    std::copy_n(output_before_.begin() + offset, size, start);
  }
  Require(output == output_before_, "leaving the bytes between the outputs alone");
  return outcomes;
}

std::vector<Outcome> Payload::Run() {
  gpussl_wait(Submit());
  return Outcomes();
}

}  // namespace gpussl::test
