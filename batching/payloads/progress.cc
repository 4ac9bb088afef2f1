#include "batching/payloads/progress.h"

#include <algorithm>
#include <cstring>

namespace gpussl::payloads {

const uint8_t* Progress::input() const {
  return static_cast<const uint8_t*>(submission_->payload.input) + message().input_offset + done_;
}

uint8_t* Progress::output() const {
  return static_cast<uint8_t*>(submission_->payload.output) + message().output_offset + written();
}

void Progress::NextTask(uint64_t limit, bulk::Task& task) {
  const gpussl_message& from = message();
  piece_ = static_cast<uint32_t>(std::min(from.input_length - done_, limit));
  // Field by field: a temporary would double the cost of a short message.
  task.chain = chain_;
  task.tail = tail_;
  if (done_ == 0) std::memcpy(task.chain.word, from.iv, sizeof(from.iv));
  task.length = piece_;
  task.position = operation_->uses_aes ? from.sequence : done_;
  task.input = input();
  task.output = output();
  task.version = from.tls_version;
  task.content_type = from.content_type;
  task.op = operation_->kernel;
  task.resumes = done_ != 0;
  task.finishes = done_ + piece_ == from.input_length && Finishes(from);
}

void Progress::Advance(const bulk::Result& result) {
  if (done_ + piece_ != message().input_length) {
    done_ += piece_;
    chain_ = result.chain;
    tail_ = result.tail;
    return;
  }
  // Whether padding was good is secret until the caller looks.
  const auto verdict = static_cast<uint32_t>(result.verdict);
  static_assert(GPUSSL_BAD_PADDING == 4 + static_cast<int>(bulk::Verdict::kBadPadding) &&
                GPUSSL_BAD_RECORD == 4 + static_cast<int>(bulk::Verdict::kBadRecord));
  const uint32_t good = simt::SelectIfEqual(verdict, 0, 1, 0);
  Finish({good * written() + result.length,
          static_cast<gpussl_status>(simt::SelectIfEqual(verdict, 0, GPUSSL_OK, 4 + verdict))});
}

}  // namespace gpussl::payloads
