// gpussl sign and gpussl decrypt: the work of gpussl-mpi, in one process.
#include <poll.h>

#include "batching/commands/blocks/coordinator.h"
#include "batching/common/system/cores.h"
#include "batching/common/system/say.h"
#include "batching/keys/key_file.h"

namespace gpussl::blocks {
namespace {

// IsBrief says whether the CPU would finish the whole input in the time that CUDA takes to start.
bool IsBrief(Source& source, int key_bits, uint32_t threads) {
  constexpr size_t kForAThread = 2048;   // Of 1024 bits. The cost grows about as the square.
  constexpr Duration kPatience = 100ms;  // With a pipe.
  const size_t size = (key_bits + 1023) / 1024;
  const size_t most = 1 + kForAThread * threads / (size * size);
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
  const PkeyPtr key = ReadKey(options.key, options.pass);
  blocks::Source source(options, options.BlockBytes(key.get()));
  blocks::Sink sink(options);
  const bool is_brief = blocks::IsBrief(source, EVP_PKEY_get_bits(key.get()), options.threads);
  blocks::Worker worker(options, key.get(), is_brief ? std::nullopt : std::optional("auto"));
  blocks::Coordinator(source, sink, worker).Run();

  std::string summary =
      blocks::Summary(source.taken(), Clock::now() - start, worker.OnDevice(), "");
  if (const std::string problem = worker.Problem(); !problem.empty()) summary += ": " + problem;
  WriteWithoutSignals(STDERR_FILENO, summary + '\n');
  return 0;
}

}  // namespace gpussl::cli
