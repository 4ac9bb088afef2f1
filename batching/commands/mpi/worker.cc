#include "batching/commands/mpi/worker.h"

#include <poll.h>

#include <stdexcept>

#include "batching/common/system/environment.h"

namespace gpussl::mpi {
namespace {

void Check(gpussl_status status) {
  if (status != GPUSSL_OK) throw std::runtime_error(gpussl_last_error());
}

}  // namespace

Worker::Worker(const Options& options, EVP_PKEY* key, int rank_on_host)
    : message_(options.message) {
  const std::string threads = "cpu_threads=" + options.threads;
  const std::string device = "device=" + std::to_string(rank_on_host);
  const bool chosen = !Trim(FromEnvironment("device").value_or("")).empty();
  // The pools are for AES and HMAC.
  const char* const settings[] = {"pool_mib=1", threads.c_str(), chosen ? nullptr : device.c_str(),
                                  nullptr};
  gpussl_engine* engine = nullptr;
  Check(gpussl_open(settings, &engine));
  engine_.reset(engine);
  Check(gpussl_rsa_import(engine, key, &message_.rsa_key));

  constexpr size_t kDigestBytes[] = {0, 20, 28, 32, 48, 64};
  const bool digests =
      message_.operation == GPUSSL_RSA_SIGN && message_.padding != GPUSSL_PADDING_NONE;
  message_.input_length = digests ? kDigestBytes[message_.digest] : EVP_PKEY_get_size(key);
  Check(gpussl_output_size(engine, &message_, &output_bytes_));
}

Worker::~Worker() {
  for (const Running& each : running_) gpussl_wait(each.job);
}

std::string Worker::Stats() const {
  std::string text(8192, 0);
  text.resize(std::min(gpussl_stats(engine_.get(), text.data(), text.size()), text.size()));
  return text;
}

// RSA's counters come first.
uint64_t Worker::OnDevice() const {
  constexpr std::string_view kName = "\"device\": ";
  const std::string stats = Stats();
  return std::stoull(stats.substr(stats.find(kName) + kName.size()));
}

bool Worker::HasDevice() const { return Stats().find(R"("device_name": "")") == std::string::npos; }

void Worker::Take(Packet chunk) {
  const auto [first, count, none] = chunk.header();
  Running& next =
      running_.emplace_back(Running{std::move(chunk), Packet({first, count, count}, output_bytes_),
                                    std::vector(count, message_)});
  for (size_t i = 0; i < count; ++i) {
    next.messages[i].input_offset = i * input_bytes();
    next.messages[i].output_offset = i * output_bytes_;
  }
  const gpussl_payload payload = {.input = next.chunk.blocks().data(),
                                  .input_size = next.chunk.blocks().size(),
                                  .output = next.answer.blocks().data(),
                                  .output_size = next.answer.blocks().size(),
                                  .messages = next.messages.data(),
                                  .results = next.answer.results(),
                                  .count = count};
  Check(gpussl_submit(engine_.get(), &payload, &next.job, nullptr));
}

std::optional<Packet> Worker::Await(Duration limit) {
  pollfd done = {running_.empty() ? -1 : gpussl_job_fd(running_.front().job), POLLIN};
  const timespec timeout = ToTimespec(limit);
  // With no descriptor to be had, gpussl_wait does the waiting.
  if ((running_.empty() || done.fd >= 0) && ppoll(&done, 1, &timeout, nullptr) <= 0) {
    return std::nullopt;
  }
  gpussl_wait(running_.front().job);  // Each result has its status.
  Packet answer = std::move(running_.front().answer);
  running_.pop_front();
  return answer;
}

}  // namespace gpussl::mpi
