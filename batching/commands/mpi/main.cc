// gpussl-mpi: decrypts or signs a large file on many hosts.
#include <array>
#include <cstdio>
#include <iostream>

#include "batching/commands/cli/sign_help.h"
#include "batching/commands/cli/standard_streams.h"
#include "batching/commands/mpi/binding.h"
#include "batching/commands/mpi/post.h"
#include "batching/common/devices/choices.h"

namespace gpussl::mpi {
namespace {

constexpr std::string_view kOwnHelp = R"(
gpussl-mpi does the same on many ranks. Rank 0 reads and writes the files, and each rank reads the
key from its own disk. For a reference, each rank asks its own host's daemon.

  --timeout N     seconds for which a rank may be silent before the run fails (default 60)

Example: mpirun -n 4 gpussl-mpi sign --key key.pem --padding pkcs1 --in digests --out signatures
)";

// After the constructor, no rank waits for another but through the watch.
struct World {
  explicit World(Duration limit) : timeout(limit), watch(limit) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &rank_on_host);
    MPI_Comm_size(host, &size_on_host);
    MPI_Comm_free(&host);
  }

  [[nodiscard]] int64_t Reduce(int64_t value, MPI_Op operation) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, operation, MPI_COMM_WORLD, &request);
    watch.Await(request);
    return value;
  }

  // AllSucceed runs `step` on every rank. The first that fails says why.
  [[nodiscard]] bool AllSucceed(const auto& step) {
    std::string why;
    int64_t failed = size;
    try {
      step();
    } catch (const std::exception& error) {
      why = error.what();
      if (dynamic_cast<const cli::UsageError*>(&error) != nullptr) failure_status = cli::kExitUsage;
      failed = rank;
    }
    failed = Reduce(failed, MPI_MIN);
    if (failed == rank) std::fprintf(stderr, "gpussl-mpi: rank %d: %s\n", rank, why.c_str());
    return failed == size;
  }

  const Duration timeout;
  Watch watch;
  int rank = 0, size = 0, rank_on_host = 0, size_on_host = 0;
  int failure_status = cli::kExitFailure;
};

// Only a digest of the public key travels.
void RequireOneKey(World& world, const payloads::EngineKey& key, const std::string& path) {
  std::array<uint8_t, 32> own = {};
  const gpussl_key_facts facts = key.Facts();
  payloads::HashNumbered(GPUSSL_DIGEST_SHA256)
      ->of({{facts.public_key, facts.public_key_size}}, own.data());
  std::array first = own;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibcast(first.data(), first.size(), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
  world.watch.Await(request);
  if (own != first) throw std::runtime_error(path + " holds another key here than on rank 0");
}

void Serve(Post& post, blocks::Worker& worker) {
  for (;;) {
    std::optional<Post::Letter> letter = post.Receive();
    if (letter && letter->packet.header().count == 0) return post.Flush();
    if (letter) worker.Take(std::move(letter->packet));
    if (auto answer = worker.Await(letter ? 0ns : post.nap())) post.Send(0, std::move(*answer));
  }
}

int Run(World& world, const blocks::Options& options) {
  const bool keeps_cores = world.Reduce(BindingWasChosen() ? 1 : 0, MPI_MAX) != 0;
  std::optional<blocks::Task> task;
  std::optional<blocks::Source> source;
  std::optional<blocks::Sink> sink;
  std::optional<blocks::Worker> worker;
  const auto prepare = [&] {
    blocks::RequireDistinctFiles(options);
    blocks::ForbidCoreDumps();
    task.emplace(options);
    if (world.rank == 0) {
      source.emplace(options, *task);
      sink.emplace(options);
    }
    worker.emplace(options, *task, std::to_string(world.rank_on_host));
    if (!keeps_cores && world.size_on_host == 1 && worker->HasDevice()) UndoBinding();
  };
  if (!world.AllSucceed(prepare) || !worker) return world.failure_status;
  if (!world.AllSucceed([&] { RequireOneKey(world, *task->key, options.key); })) {
    return cli::kExitFailure;
  }

  const Time start = Clock::now();
  // A rank whose engine has stopped is as good as gone.
  Post post(world.watch, [&] { return worker->Waited() < world.timeout; });
  if (!source) Serve(post, *worker);  // If this throws, the whole run is aborted.
  const auto coordinate = [&] {
    if (!source) return;
    try {
      blocks::Coordinator(*source, *sink, *worker, &post).Run();
    } catch (const std::exception&) {
      post.Dismiss();
      throw;
    }
    post.Dismiss();
  };
  if (!world.AllSucceed(coordinate)) return cli::kExitFailure;

  const Duration took = Clock::now() - start;
  const int64_t on_device = world.Reduce(static_cast<int64_t>(worker->OnDevice()), MPI_SUM);
  if (source) {
    const std::string where = " on " + std::to_string(world.size) + " ranks";
    std::fprintf(stderr, "%s\n", blocks::Summary(source->taken(), took, on_device, where).c_str());
  }
  return 0;
}

int RunRank(cli::Arguments arguments) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  try {
    Duration timeout = 60s;
    const auto set_timeout = [&](const std::string& text) {
      timeout = std::chrono::seconds(ParseInRange(text, 1, 86400, "seconds"));
    };
    const blocks::Options options =
        blocks::ReadOptions(arguments, /*default_threads=*/1, {{"timeout", set_timeout}});
    World world(timeout);
    const int status = Run(world, options);
    world.watch.Finish();
    return status;
  } catch (const cli::UsageError& error) {
    if (rank == 0) std::fprintf(stderr, "gpussl-mpi: %s; see gpussl-mpi --help\n", error.what());
    return cli::kExitUsage;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpussl-mpi: rank %d: %s\n", rank, error.what());
    return MPI_Abort(MPI_COMM_WORLD, cli::kExitFailure);
  }
}

int Main(cli::Arguments arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--version") {
      std::cout << "gpussl-mpi " GPUSSL_VERSION "\n";
      return 0;
    }
    if (argument == "--help" || argument == "-h") {
      std::cout << "usage: mpirun -n RANKS gpussl-mpi decrypt|sign " << cli::kSignHelp << kOwnHelp;
      return 0;
    }
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  const int status = RunRank(arguments);
  MPI_Finalize();
  return status;
}

}  // namespace
}  // namespace gpussl::mpi

int main(int argc, char** argv) {
  return gpussl::cli::WithCheckedOutput(
      [&] { return gpussl::mpi::Main(std::span(argv, argc).subspan(std::min(argc, 1))); });
}
