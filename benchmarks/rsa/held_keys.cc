// A key that the daemon holds, beside the same key in a file.
#include <sys/stat.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <thread>

#include "batching/common/system/cores.h"
#include "benchmarks/rsa/caller.h"
#include "benchmarks/rsa/sections.h"
#include "tests/support/key_holder.h"
#include "tests/support/raw_client.h"

namespace gpussl::test {
namespace {

constexpr uid_t kOtherUser = 60001;

const RawKey& TheKey() { return RawKey::OfSize(2048); }

// Contexts whose settings differ each have a connection and a router of their own.
Context ClientOf(const KeyHolder& daemon) {
  static int made = 0;
  return Context::With(
      {{"socket", daemon.socket()}, {"key_wait_ms", std::to_string(30'000 + ++made)}});
}

Subject HeldSubject(const Context& context, const std::string& reference) {
  Subject subject(context, {});
  subject.keys.push_back(LoadKeyFile(context, reference));
  return subject;
}

using Case = std::pair<Callers, Operation>;

void AgainstAFile(const Bench& bench, const std::string& title, const KeyHolder& daemon,
                  const std::string& reference, const std::vector<Case>& cases) {
  Heading("\n" + title +
              ": a reference against the key's file, under auto; medians of interleaved pairs",
          {"Callers", "Operation", "Reference /s", "File /s", "Rate", "Speed of the median call",
           "File / file", "On device, each"});
  const Context contexts[] = {ClientOf(daemon), ClientOf(daemon), ClientOf(daemon)};
  const Subject subjects[] = {HeldSubject(contexts[0], reference),
                              {contexts[1], {&TheKey(), 1}},
                              {contexts[2], {&TheKey(), 1}}};
  for (const auto& [callers, operation] : cases) {
    const auto measure = [&, c = callers, o = operation](const Subject& subject) {
      return Measure(subject, o, c, 30ms, bench.Scaled(100ms));
    };
    for (const Subject& subject : subjects) measure(subject);
    std::vector<double> columns[7];
    for (int round = 0; round < 5; ++round) {
      const Measurement held = measure(subjects[0]);
      const Measurement file = measure(subjects[1]);
      const double cells[] = {held.rate,
                              file.rate,
                              held.rate / file.rate,
                              file.median_ms / held.median_ms,
                              measure(subjects[2]).rate / file.rate,
                              100 * held.device_share,
                              100 * file.device_share};
      for (size_t i = 0; i < std::size(cells); ++i) columns[i].push_back(cells[i]);
    }
    std::printf("| %d x %d | %s | %.0f | %.0f | %.2f | %.2f | %.2f | %.0f%%, %.0f%% |\n",
                callers.threads, std::max(callers.jobs_per_thread, 1), NameOf(operation),
                Median(columns[0]), Median(columns[1]), Median(columns[2]), Median(columns[3]),
                Median(columns[4]), Median(columns[5]), Median(columns[6]));
  }
}

double Percentile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values.at(static_cast<size_t>(fraction * static_cast<double>(values.size())));
}

// TimeAdded signs with the default provider, the reference, and the default provider again, in
// turn. Each signs twice and the second is timed, so that all have been idle for as long.
void TimeAdded(const Bench& bench, const char* name, const Subject& held, Duration pause) {
  const Subject stock(bench.stock, {&TheKey(), 1});
  const Subject control(bench.control, {&TheKey(), 1});
  std::deque<Caller> callers;
  for (const Subject* subject : {&stock, &held, &control}) {
    callers.emplace_back(*subject, subject->keys[0].get(), Operation::kSign)
        .Call(Time(), Time(), Time());
  }
  std::vector<double> micros[3];
  const Split before = held.context.counts();
  for (int round = 0; round < bench.Scaled(150ns).count() + 1; ++round) {
    for (size_t i = 0; i < callers.size(); ++i) {
      for (int call = 0; call < 2; ++call) {
        std::this_thread::sleep_for(pause);
        callers[i].Call(Clock::now(), Time(), Time::max());
      }
      micros[i].push_back(
          std::chrono::duration<double, std::micro>(callers[i].latencies().back()).count());
      if (i != 0) micros[i].back() -= micros[0].back();
    }
  }
  Require(callers[1].LastWasRight(), "signing with a held key");
  std::printf("| %s | %.0f | %.1f | %.1f | %.1f, %.1f | %.0f%% |\n", name, Median(micros[0]),
              Median(micros[1]), Percentile(micros[1], 0.9), Median(micros[2]),
              Percentile(micros[2], 0.9), 100 * DeviceShare(held.context.counts() - before));
}

// Another user keeps 512 of the daemon's threads asking, from one of their own.
void BesideAFlood(const Bench& bench, const KeyHolder& daemon, const Subject& held) {
  daemon.Add("other", TheKey(), {"--allow", std::to_string(kOtherUser)});
  chmod(std::filesystem::path(daemon.socket()).parent_path().c_str(), 0755);
  chmod(daemon.socket().c_str(), 0666);
  const KeyTag tag = TagOf("other", OpenPrivateKey(TheKey().Import(nullptr).get())->PublicInfo());
  std::deque<RawClient> clients;
  for (const AsUser user(kOtherUser); clients.size() * kCpuThreads < 512;) {
    Require(clients.emplace_back(daemon.socket()).LoadHeldKey(0, tag) == Outcome::kDone, "loading");
  }
  const Bytes input = TheKey().RandomInput();
  const std::jthread flood([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
      for (RawClient& client : clients) {
        for (uint32_t thread = 0; thread < kCpuThreads; ++thread) {
          const bool is_idle = client.channel().threads[thread].state == CpuThread::kIdle;
          if (is_idle) client.Ask(thread, 0, {.input = input});
        }
      }
    }
  });
  TimeAdded(bench, "No GPU, beside another user's 512 callers", held, 1ms);
}

}  // namespace

void HeldSection(const Bench& bench) {
  KeyHolder with(bench.device);
  KeyHolder without(kNoGpu);
  const std::string reference = with.Add("www", TheKey());
  without.Add("www", TheKey());
  for (KeyHolder* daemon : {&with, &without}) {
    daemon->Start();
    daemon->process().ReadUntil("using");
  }
  Heading(
      "Microseconds that a held key adds to the default provider's RSA-2048 signature",
      {"", "Default", "Added, median", "Added, p90", "Default again: median, p90", "On device"});
  const Context contexts[] = {ClientOf(with), ClientOf(without)};
  const Subject alone = HeldSubject(contexts[1], reference);
  TimeAdded(bench, "With a GPU, 3 ms idle before each", HeldSubject(contexts[0], reference), 3ms);
  TimeAdded(bench, "No GPU, 3 ms idle before each", alone, 3ms);
  TimeAdded(bench, "No GPU, back to back", alone, 0ms);
  if (geteuid() == 0) BesideAFlood(bench, without, alone);
  constexpr Operation kSign = Operation::kSign;
  AgainstAFile(bench, "With no GPU", without, reference,
               {{{CountProcessCores()}, kSign}, {{128}, kSign}});
  AgainstAFile(
      bench, "With a GPU", with, reference,
      {{{1}, kSign}, {{32}, kSign}, {{512}, kSign}, {{8, 256}, kSign}, {{32}, Operation::kPkcs1}});
}

}  // namespace gpussl::test
