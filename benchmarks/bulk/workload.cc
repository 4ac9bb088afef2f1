#include "benchmarks/bulk/workload.h"

#include <openssl/core_names.h>

#include <algorithm>
#include <atomic>
#include <deque>

#include "tests/support/callers.h"

namespace gpussl::test {
namespace {

constexpr uint32_t kAesKey = 16;
constexpr uint32_t kMacKey = 20;

// One thread's contexts. A MAC-then-encrypt record takes the stitched cipher, as in libssl.
class Peer {
 public:
  Peer(const Context& context, int operation) : operation_(operation) {
    constexpr const char* kModes[] = {"",    "CBC", "CBC", "CTR",           "CFB",
                                      "CFB", "OFB", "CBC", "CBC-HMAC-SHA1", "CBC"};
    std::string digest = operation == GPUSSL_HMAC_SHA256 ? "SHA256" : "SHA1";
    const OSSL_PARAM hash[] = {
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), digest.size()),
        OSSL_PARAM_END};
    const char* const mode = IsHmac(operation) ? "CBC" : kModes[operation];
    mac_.reset(EVP_MAC_CTX_new(MacPtr(EVP_MAC_fetch(context.get(), "HMAC", nullptr)).get()));
    const bool decrypts =
        operation == GPUSSL_AES_CBC_DECRYPT || operation == GPUSSL_AES_CFB_DECRYPT;
    Require(EVP_MAC_CTX_set_params(mac_.get(), hash) == 1 &&
                EVP_CipherInit_ex2(cipher_.get(), FetchAes(context, kAesKey, mode).get(), nullptr,
                                   nullptr, decrypts ? 0 : 1, nullptr) == 1,
            "setting up OpenSSL");
  }

  bool Run(const gpussl_message& message, uint8_t* key, const uint8_t* in, uint8_t* out) {
    size_t length = message.input_length;
    if (IsHmac(operation_)) return Authenticate(key, in, length, out);
    if (EVP_CipherInit_ex2(cipher_.get(), nullptr, key, message.iv, -1, nullptr) != 1) return false;
    if (operation_ == GPUSSL_SEAL_MAC_THEN_ENCRYPT) {
      // TLS 1.0's form, which has no IV in the record.
      uint8_t header[13] = {0,
                            0,
                            0,
                            0,
                            0,
                            0,
                            0,
                            1,
                            23,
                            3,
                            1,
                            static_cast<uint8_t>(length >> 8),
                            static_cast<uint8_t>(length)};
      EVP_CIPHER_CTX_ctrl(cipher_.get(), EVP_CTRL_AEAD_SET_MAC_KEY, kMacKey, key + kAesKey);
      length += EVP_CIPHER_CTX_ctrl(cipher_.get(), EVP_CTRL_AEAD_TLS1_AAD, sizeof(header), header);
    }
    return EVP_Cipher(cipher_.get(), out, in, length) > 0 &&
           (operation_ != GPUSSL_SEAL_ENCRYPT_THEN_MAC ||
            Authenticate(key, out, length, out + length));
  }

 private:
  bool Authenticate(const uint8_t* key, const uint8_t* in, size_t length, uint8_t* out) {
    return EVP_MAC_init(mac_.get(), key + kAesKey, kMacKey, nullptr) == 1 &&
           EVP_MAC_update(mac_.get(), in, length) == 1 &&
           EVP_MAC_final(mac_.get(), out, nullptr, EVP_MAX_MD_SIZE) == 1;
  }

  const int operation_;
  const CipherCtxPtr cipher_{EVP_CIPHER_CTX_new()};
  MacCtxPtr mac_;
};

}  // namespace

Arena::Arena(const Bench& bench)
    : engine_(
          OpenEngine({{"device", bench.device}, {"offload", "always"}, {"deadline_ms", "10000"}})),
      bytes_(static_cast<size_t>(std::min(bench.scale, 1.0) * (1 << 16)) << 14),
      ordinary_(2 * room()) {
  const Bytes pattern = RandomBytes(1'000'003);
  for (size_t at = 0; at < room(); at += pattern.size()) {
    std::copy_n(pattern.begin(), std::min(pattern.size(), room() - at), &ordinary_[at]);
  }
  for (const int side : {0, 1}) {
    buffers_[kOrdinaryMemory][side] = &ordinary_[side * room()];
    for (const gpussl_memory kind : {GPUSSL_MEMORY_PINNED, GPUSSL_MEMORY_DEVICE}) {
      Check(gpussl_alloc(engine(), kind, room(), reinterpret_cast<void**>(&buffers_[kind][side])));
      if (side == 0) Check(gpussl_copy(engine(), input(kind), ordinary_.data(), room()));
    }
  }
}

void Workload::Add(gpussl_operation operation, size_t length) {
  gpussl_message message = {.input_offset = input_size_,
                            .input_length = length,
                            .output_offset = output_size_,
                            .sequence = messages_.size(),
                            .key_offset = static_cast<uint32_t>(keys_.size()),
                            .key_length = kAesKey,
                            .mac_key_offset = static_cast<uint32_t>(keys_.size() + kAesKey),
                            .mac_key_length = kMacKey,
                            .tls_version = 0x0303,
                            .operation = static_cast<uint8_t>(operation),
                            .content_type = 23};
  const Bytes secrets = RandomBytes(kAesKey + kMacKey + sizeof(message.iv));
  keys_.insert(keys_.end(), secrets.begin(), secrets.begin() + kAesKey + kMacKey);
  std::copy_n(&secrets[kAesKey + kMacKey], sizeof(message.iv), message.iv);
  uint64_t size = 0;
  Check(gpussl_output_size(arena_.engine(), &message, &size));
  input_size_ += length;
  output_size_ += size;
  messages_.push_back(message);
}

double Workload::Seconds(gpussl_memory kind, int runs, gpussl_engine* other) {
  results_.resize(messages_.size());
  const gpussl_payload payload = {arena_.input(kind), arena_.room(),   arena_.output(kind),
                                  arena_.room(),      keys_.data(),    keys_.size(),
                                  messages_.data(),   results_.data(), messages_.size()};
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const Time start = Clock::now();
    gpussl_job* job = nullptr;
    Check(gpussl_submit(other != nullptr ? other : arena_.engine(), &payload, &job, nullptr));
    Check(gpussl_wait(job));
    times.push_back(SecondsSince(start));
  }
  Require(SplitOf(StatsOf(arena_.engine())).cpu == 0, "keeping to the device");
  CheckSample(kind);
  return Median(times);
}

void Workload::CheckSample(gpussl_memory kind) const {
  for (size_t i = 0; i < messages_.size(); i += messages_.size() / 50 + 1) {
    const gpussl_message& message = messages_[i];
    const uint8_t* const in = arena_.input(kOrdinaryMemory) + message.input_offset;
    const uint8_t* const key = &keys_[message.key_offset];
    Outcome got = {results_[i].status, Bytes(results_[i].length)};
    Check(gpussl_copy(arena_.engine(), got.output.data(),
                      arena_.output(kind) + message.output_offset, got.output.size()));
    const Item item = {message,
                       {in, in + message.input_length},
                       {key, key + kAesKey},
                       {key + kAesKey, key + kAesKey + kMacKey}};
    Require(got == Expected(bench_.stock, item), "checking an output");
  }
}

double Workload::OpenSslSeconds(int threads) const {
  std::deque<Peer> peers;
  for (int i = 0; i < threads; ++i) peers.emplace_back(bench_.stock, messages_[0].operation);
  Bytes keys = keys_;
  std::atomic<size_t> done = 0;
  std::atomic<bool> ok = true;
  std::atomic<Time> start = Time();
  RunCallers({threads}, [&](int thread) {
    if (Time unset; start.load() == unset) start.compare_exchange_strong(unset, Clock::now());
    const size_t first = messages_.size() * thread / threads;
    size_t i = first;
    for (; i < messages_.size() * (thread + 1) / threads && Clock::now() < start.load() + 250ms;
         ++i) {
      const gpussl_message& message = messages_[i];
      if (!peers[thread].Run(message, &keys[message.key_offset],
                             arena_.input(kOrdinaryMemory) + message.input_offset,
                             arena_.output(kOrdinaryMemory) + message.output_offset)) {
        ok = false;
      }
    }
    done += i - first;
    return false;
  });
  Require(ok, "OpenSSL's run");
  return SecondsSince(start) * static_cast<double>(messages_.size()) / static_cast<double>(done);
}

}  // namespace gpussl::test
