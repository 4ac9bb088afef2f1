// This build's provider against another build's, in one process: with a GPU of their own, through
// their daemons, and with keys that those hold.
#include <cstdio>

#include "benchmarks/rsa/sections.h"
#include "tests/support/key_holder.h"

namespace gpussl::test {
namespace {

struct Case {
  int bits;
  size_t keys;
  Callers callers;
  Operation operation = Operation::kSign;
};

constexpr Callers kLoops = {.threads = 16, .jobs_per_thread = 128};
constexpr Case kCases[] = {{2048, 1, {1}},
                           {2048, 1, {256}},
                           {2048, 1, {1, 512}},
                           {2048, 1, kLoops},
                           {2048, 1, kLoops, Operation::kOaep},
                           {2048, 1, kLoops, Operation::kPkcs1},
                           {2048, 1000, kLoops},
                           {2048, 10'000, kLoops},
                           {4096, 1, kLoops}};
constexpr Case kDaemonCases[] = {{2048, 1, {1}}, {2048, 1, {256}}, {2048, 1, kLoops}};

void Compare(const Bench& bench, const char* way, const Subject& ours, const Subject& theirs,
             const Case& each) {
  const bool in_turn = each.keys > static_cast<size_t>(each.callers.count());
  double least_share = 1;
  const auto measure = [&](const Subject& subject) {
    const Measurement result =
        Measure(subject, each.operation, each.callers, 50ms, bench.Scaled(200ms), in_turn);
    least_share = std::min(least_share, result.device_share);
    return result;
  };
  // This starts the device, and gives it time to take each key.
  for (const Subject* subject : {&ours, &theirs}) {
    Measure(*subject, each.operation, each.callers, 300ms + each.keys * 400us, 1ms, in_turn);
  }
  std::array<std::vector<double>, 6> columns;
  for (int round = 0; round < (in_turn ? 3 : 5); ++round) {
    const Measurement with = measure(ours);
    const Measurement before = measure(theirs);
    const std::array row = {with.rate,
                            before.rate,
                            with.cpu_us,
                            before.cpu_us,
                            with.rate / before.rate,
                            measure(theirs).rate / before.rate};
    for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
  }
  const auto [low, high] = std::ranges::minmax(columns[5]);
  std::printf(
      "| %s | %d x %d | %d | %zu | %s | %.0f | %.0f | %.1f | %.1f | %.2f | %.2f to %.2f | %.0f%% "
      "|\n",
      way, each.callers.threads, std::max(each.callers.jobs_per_thread, 1), each.bits, each.keys,
      NameOf(each.operation), Median(columns[0]), Median(columns[1]), Median(columns[2]),
      Median(columns[3]), Median(columns[4]), low, high, 100 * least_share);
}

// One build's daemon, and a client that has one key both ways.
struct Served {
  Served(const std::string& device, const std::filesystem::path& build, const RawKey& key)
      : daemon(device, build),
        reference(daemon.Add("www", key)),
        context(Context::With({{"socket", daemon.socket()}, {"module", build / "gpussl.so"}})),
        with_file(context, {&key, 1}),
        with_reference(context, {}) {
    with_reference.keys.push_back(LoadKeyFile(context, reference));
    daemon.Start();
    daemon.process().ReadUntil("using");
  }

  KeyHolder daemon;
  const std::string reference;
  const Context context;
  const Subject with_file;
  Subject with_reference;
};

}  // namespace

void AgainstSection(const Bench& bench) {
  if (bench.against.empty()) return;
  Heading("Operations a second against another build, offload=auto; medians of interleaved rounds",
          {"Way", "Threads x jobs", "Bits", "Keys", "Operation", "This build", "The other",
           "CPU us", "The other's", "Ratio", "The other / itself", "On device, at least"});
  {
    const Served ours(bench.device, BuildDirectory(), RawKey::OfSize(2048));
    const Served theirs(bench.device, bench.against, RawKey::OfSize(2048));
    for (const Case& each : kDaemonCases) {
      Compare(bench, "Daemon", ours.with_file, theirs.with_file, each);
      Compare(bench, "Held key", ours.with_reference, theirs.with_reference, each);
    }
  }
  const Context other =
      Context::With({{"device", bench.device}, {"module", bench.against + "/gpussl.so"}});
  for (const Case& each : kCases) {
    const std::vector<RawKey> keys = RawKey::Many(each.bits, each.keys);
    Compare(bench, "In the process", {bench.automatic, keys}, {other, keys}, each);
  }
}

}  // namespace gpussl::test
