#include "tests/support/direct_family.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "batching/common/devices/open.h"

namespace gpussl::test {

DirectFamily::DirectFamily(const Scheme& scheme, int device_number, int max_batch)
    : scheme_(scheme),
      family_(FamilyNumbered(scheme.kernel_family)),
      processor_(ProcessorsOf(device_number)(1)),
      plans_(family_.PlansFor(scheme.kernel_size, processor_->info().limits, max_batch)) {
  size_t workspace_bytes = 1;
  for (const Family::Plan& each : plans_) {
    for (const Kernel& kernel : each.kernels) processor_->Load(kernel, 0);
    workspace_bytes = std::max(workspace_bytes, each.workspace_bytes);
  }
  const size_t stride = (scheme.longest_output + 15) / 16 * 16;
  const std::span<const std::byte> tables = family_.TablesOf(scheme.kernel_size);
  arguments_ = {
      .tasks = static_cast<SigningTask*>(processor_->Pin(max_batch * sizeof(SigningTask))),
      .outputs = static_cast<uint8_t*>(processor_->Pin(max_batch * stride)),
      .verdicts = static_cast<uint32_t*>(processor_->Pin(max_batch * sizeof(uint32_t))),
      .seed = static_cast<uint32_t*>(processor_->Pin(kSeedWords * sizeof(uint32_t))),
      .tables = tables.empty()
                    ? nullptr
                    : Upload({reinterpret_cast<const uint8_t*>(tables.data()), tables.size()}),
      .workspace = processor_->Allocate(workspace_bytes),
      .output_stride = static_cast<int>(stride),
      .multiprocessors = processor_->info().limits.multiprocessors};
  DrawFromKernel(seed());
}

std::span<uint8_t> DirectFamily::seed() const {
  return {reinterpret_cast<uint8_t*>(const_cast<uint32_t*>(arguments_.seed)),
          kSeedWords * sizeof(uint32_t)};
}

Bytes DirectFamily::ImageOf(std::span<const uint8_t> key) const {
  return family_.Prepare(key).value().image;
}

void* DirectFamily::Upload(std::span<const uint8_t> bytes) {
  void* const copy = processor_->Allocate(bytes.size());
  processor_->Upload(copy, std::as_bytes(bytes));
  return copy;
}

SigningTask& DirectFamily::Stage(int task, const void* key, std::span<const uint8_t> input,
                                 uint32_t variant) {
  auto& own = const_cast<SigningTask&>(arguments_.tasks[task]);
  own = {key, variant, static_cast<uint32_t>(input.size())};
  std::fill(std::ranges::copy(input, own.input).out, std::end(own.input), 0xff);
  std::fill_n(arguments_.outputs + task * arguments_.output_stride, scheme_.longest_output, 0);
  return own;
}

void DirectFamily::Run(int plan, int count, uint32_t fault) {
  arguments_.count = count;
  arguments_.fault = fault;
  std::fill_n(arguments_.verdicts, count, kTaskPending);
  const Family::Plan& chosen = plans_.at(plan);
  std::vector<Processor::Step> steps;
  steps.reserve(chosen.kernels.size());
  for (const Kernel& kernel : chosen.kernels) {
    steps.push_back(
        {kernel, chosen.blocks(static_cast<int>(steps.size()), count, processor_->info().limits)});
  }
  processor_->Launch(0, steps, std::as_bytes(std::span(&arguments_, 1)));

  const bool is_emulator = processor_->info().is_emulator;
  const Time start = Clock::now();
  for (int task = 0; task < count; ++task) {
    while (std::atomic_ref(arguments_.verdicts[task]).load(std::memory_order_acquire) ==
           kTaskPending) {
      if (!is_emulator && Clock::now() < start + 100ms) continue;
      if (!is_emulator && Clock::now() > start + 10s) throw DeviceError("the kernel does not end");
      processor_->CheckHealth(0);
      std::this_thread::sleep_for(1ms);
    }
  }
}

Bytes DirectFamily::OutputOf(int task) const {
  const uint8_t* const start = arguments_.outputs + task * arguments_.output_stride;
  return {start, start + scheme_.longest_output};
}

}  // namespace gpussl::test
