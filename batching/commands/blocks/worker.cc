#include "batching/commands/blocks/worker.h"

#include <poll.h>
#include <sys/resource.h>

#include <future>
#include <stdexcept>

#include "batching/common/system/environment.h"
#include "batching/payloads/engine.h"
#include "cuda/rsa/basis.h"
#include "cuda/rsa/wide_basis.h"

namespace gpussl::blocks {
namespace {

void Check(gpussl_status status) {
  if (status != GPUSSL_OK) throw std::runtime_error(gpussl_last_error());
}

}  // namespace

void ForbidCoreDumps() {
  const rlimit none = {};
  setrlimit(RLIMIT_CORE, &none);
}

Worker::Worker(const Options& options, const Task& task, const std::optional<std::string>& device)
    : message_(task.message) {
  const auto is_set = [](const char* name) {
    return !Trim(FromEnvironment(name).value_or("")).empty();
  };
  const std::string threads = "cpu_threads=" + std::to_string(options.threads);
  const std::string side = device ? "device=" + *device : "offload=never";
  const bool has_kernel = task.key->family() < payloads::kDeviceFamilies;
  const bool chosen = !has_kernel || is_set("device") || (!device && is_set("offload"));
  // The pools are for AES and HMAC.
  const char* const settings[] = {"pool_mib=1", threads.c_str(), chosen ? nullptr : side.c_str(),
                                  nullptr};
  // RSA's kernels need these tables, and they can be made while CUDA starts.
  [[maybe_unused]] const auto tables = std::async(
      has_kernel && device && task.key->scheme().algorithm == kRsa ? std::launch::async
                                                                   : std::launch::deferred,
      [] {
        for (int size = 0; size < rsa::kSizes; ++size) {
          rsa::BasisFor(size);
          rsa::WideBasisFor(size);
        }
      });
  gpussl_engine* engine = nullptr;
  Check(gpussl_open(settings, &engine));
  engine_.reset(engine);
  message_.private_key = engine->AddKey(task.key);
  Check(gpussl_output_size(engine, &message_, &output_bytes_));
}

Worker::~Worker() {
  for (const Running& each : running_) gpussl_wait(each.job);
}

uint64_t Worker::OnDevice() const {
  uint64_t total = 0;
  for (const AlgorithmCounters& counters : engine_->counters()) total += counters.device();
  return total;
}

bool Worker::HasDevice() const { return engine_->has_device(); }

std::string Worker::Problem() const { return engine_->Problem(); }

Duration Worker::Waited() const {
  return running_.empty() ? 0ns : Clock::now() - running_.front().taken;
}

void Worker::Take(Packet chunk) {
  const Packet::Header header = chunk.header();
  const uint32_t count = header.count;
  Packet answer({.first = header.first, .count = count, .results = count}, count * output_bytes_);
  Running& next = running_.emplace_back(
      Running{std::move(chunk), std::move(answer), std::vector(count, message_)});
  for (size_t i = 0, offset = 0; i < count; ++i) {
    gpussl_message& message = next.messages[i];
    if (header.results != 0) message.input_length = next.chunk.results()[i].length;
    message.input_offset = offset;
    message.output_offset = i * output_bytes_;
    offset += message.input_length;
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

std::optional<Packet> Worker::Await(Duration limit, int other) {
  const int done = running_.empty() ? -1 : gpussl_job_fd(running_.front().job);
  pollfd events[] = {{done, POLLIN}, {other, POLLIN}};
  const timespec timeout = ToTimespec(limit);
  // With no descriptor to be had, gpussl_wait does the waiting.
  if (running_.empty() || done >= 0) {
    ppoll(events, std::size(events), &timeout, nullptr);
    if (events[0].revents == 0) return std::nullopt;
  }
  const gpussl_status status = gpussl_wait(running_.front().job);
  Packet answer = std::move(running_.front().answer);
  if (status != GPUSSL_OK) {
    const std::string_view error = gpussl_last_error();  // It starts by naming the message.
    answer.SetFailure(error.substr(error.find(": ") + 2));
  }
  running_.pop_front();
  return answer;
}

}  // namespace gpussl::blocks
