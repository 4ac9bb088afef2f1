// gpussl sign and gpussl decrypt: the work of gpussl-mpi, in one process.
#include <poll.h>

#include "batching/commands/blocks/coordinator.h"
#include "batching/common/system/cores.h"
#include "batching/common/system/say.h"

namespace gpussl::blocks {
namespace {

// IsBrief says whether the CPU would finish the whole input in the time that CUDA takes to start.
bool IsBrief(Source& source, const Scheme& scheme, uint32_t threads) {
  constexpr Duration kCudasStart = 200ms;
  constexpr Duration kPatience = 100ms;  // With a pipe.
  const size_t most = 1 + kCudasStart * threads / scheme.nominal_cost;
  const Time deadline = Clock::now() + kPatience;
  while (source.Gather(most) < most && !source.has_ended() && Clock::now() < deadline) {
    pollfd readable = {source.fd(), POLLIN};
    poll(&readable, 1, 10);
  }
  return source.has_ended();
}

}  // namespace
}  // namespace gpussl::blocks

namespace gpussl::cli {

int SignOrDecrypt(Arguments arguments) {
  const Time start = Clock::now();
  const blocks::Options options = blocks::ReadOptions(arguments, CountProcessCores());
  blocks::RequireDistinctFiles(options);
  blocks::ForbidCoreDumps();
  const blocks::Task task(options);
  blocks::Source source(options, task);
  blocks::Sink sink(options);
  const bool wants_gpu = task.key->family() < payloads::kDeviceFamilies &&
                         !blocks::IsBrief(source, task.key->scheme(), options.threads);
  blocks::Worker worker(options, task, wants_gpu ? std::optional("auto") : std::nullopt);
  blocks::Coordinator(source, sink, worker).Run();

  std::string summary =
      blocks::Summary(source.taken(), Clock::now() - start, worker.OnDevice(), "");
  if (const std::string problem = worker.Problem(); !problem.empty()) summary += ": " + problem;
  WriteWithoutSignals(STDERR_FILENO, summary + '\n');
  return 0;
}

}  // namespace gpussl::cli
