#include "batching/payloads/progress.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cstring>

#include "batching/payloads/message.h"

namespace gpussl::api {

Progress::Progress(const Job& job, size_t index) : job_(&job), index_(index) {
  std::memcpy(chain_.word, message().iv, sizeof(message().iv));
}

uint8_t* Progress::output() const {
  return job_->OutputOf(index_) + (UsesAes(message()) ? done_ : 0);
}

void Progress::NextTask(uint64_t limit, bulk::Task& task) {
  const gpussl_message& from = message();
  piece_ = static_cast<uint32_t>(std::min(from.input_length - done_, limit));
  // Field by field: a temporary would double the cost of a short message.
  task.chain = chain_;
  task.length = piece_;
  task.position = UsesAes(from) ? from.sequence : done_;
  task.input = job_->InputOf(index_) + done_;
  task.output = output();
  task.version = from.tls_version;
  task.content_type = from.content_type;
  task.op = OpOf(from);
  task.resumes = done_ != 0;
  task.finishes = done_ + piece_ == from.input_length && Finishes(from);
}

void Progress::FillKey(bulk::KeyMaterial& key) const {
  const gpussl_message& from = message();
  const auto* const keys = static_cast<const uint8_t*>(job_->payload.keys);
  if (UsesAes(from)) std::memcpy(key.aes, keys + from.key_offset, key.aes_bytes = from.key_length);
  if (!UsesMac(from)) return;
  key.has_mac = 1;
  auto* const block = reinterpret_cast<uint8_t*>(key.mac);
  if (from.mac_key_length <= sizeof(key.mac)) {
    std::copy_n(keys + from.mac_key_offset, from.mac_key_length, block);
    return;
  }
  Wiped<SHA_CTX> hash;
  SHA1_Init(&hash);
  SHA1_Update(&hash, keys + from.mac_key_offset, from.mac_key_length);
  SHA1_Final(block, &hash);
}

bool Progress::Advance(const bulk::Result& result) {
  if (done_ + piece_ != message().input_length) {
    done_ += piece_;
    chain_ = result.chain;
    return false;
  }
  // Whether padding was good is secret until the caller looks.
  const auto verdict = static_cast<uint32_t>(result.verdict);
  static_assert(GPUSSL_BAD_PADDING == 4 + static_cast<int>(bulk::Verdict::kBadPadding) &&
                GPUSSL_BAD_RECORD == 4 + static_cast<int>(bulk::Verdict::kBadRecord));
  const uint32_t good = simt::SelectIfEqual(verdict, 0, 1, 0);
  job_->payload.results[index_] = {
      good * (UsesAes(message()) ? done_ : 0) + result.length,
      static_cast<gpussl_status>(simt::SelectIfEqual(verdict, 0, GPUSSL_OK, 4 + verdict))};
  return true;
}

}  // namespace gpussl::api
