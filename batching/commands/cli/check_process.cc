// `gpussl check --pid`: where the work of a running program goes. It reads each process's own
// counters, since one that is quiet, sandboxed or refused is unknown to the daemon.
#include <map>
#include <thread>

#include "batching/commands/cli/findings.h"
#include "batching/commands/cli/inspection.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {
namespace {

// Counters only grow, so what a process does now is the difference between two readings.
constexpr auto kBetweenReadings = 200ms;

constexpr const char* kAnyKind = "private";

std::string Capitals(std::string_view name) {
  std::string text(name);
  std::ranges::transform(text, text.begin(), [](char c) { return std::toupper(c); });
  return text;
}

struct Work {
  uint64_t key_device = 0, key_cpu = 0;
  uint64_t bulk_device = 0, bulk_cpu = 0;  // AES and HMAC.
  std::string reason;           // The commonest for the CPU: the keys', if they have any.
  std::string kind = kAnyKind;  // Of the keys.

  [[nodiscard]] bool reached_device() const { return key_device != 0 || bulk_device != 0; }
};

Work WorkBetween(const Counters& before, const Counters& after) {
  Work work;
  std::array<uint64_t, kCpuReasons.size()> key_reasons = {}, bulk_reasons = {};
  for (size_t each = 0; each < after.size(); ++each) {
    const uint64_t device = after[each].device() - before[each].device();
    const uint64_t cpu = after[each].cpu() - before[each].cpu();
    const bool is_bulk = each == kAes || each == kHmac;
    if (!is_bulk && device + cpu != 0) {
      work.kind = work.key_device + work.key_cpu == 0 ? Capitals(kAlgorithmNames[each]) : kAnyKind;
    }
    (is_bulk ? work.bulk_device : work.key_device) += device;
    (is_bulk ? work.bulk_cpu : work.key_cpu) += cpu;
    for (size_t reason = 0; reason < kCpuReasons.size(); ++reason) {
      (is_bulk ? bulk_reasons : key_reasons)[reason] +=
          after[each].reasons[reason].get() - before[each].reasons[reason].get();
    }
  }
  const auto& reasons = work.key_device + work.key_cpu != 0 ? key_reasons : bulk_reasons;
  const auto* const most = std::ranges::max_element(reasons);
  if (*most != 0) work.reason = kCpuReasons[most - reasons.begin()].name;
  return work;
}

// DaemonsRows returns what each client has reported, by pid.
std::map<pid_t, Work> DaemonsRows(const std::string& socket) {
  std::map<pid_t, Work> rows;
  const auto add = [&](std::string_view line) {
    // PID, UID, a name that may have blanks, keys, three counts, and perhaps a reason.
    std::vector<std::string_view> words;
    ForEachPart(line, ' ', [&](std::string_view word) {
      if (!word.empty()) words.push_back(word);
    });
    if (words.size() < 6 || !ParseNumber(words[0]) || !ParseNumber(words[1])) return;
    Work& work = rows[static_cast<pid_t>(ParseNumber(words[0]).value_or(0))];
    if (std::ranges::count(kCpuReasons, words.back(), &CpuReasonText::name) != 0) {
      work.reason = words.back();
      words.pop_back();
    }
    for (uint64_t* count : {&work.bulk_device, &work.key_cpu, &work.key_device}) {
      std::from_chars(words.back().data(), words.back().data() + words.back().size(), *count);
      words.pop_back();
    }
  };
  try {
    const std::string table = FetchStatus(socket, Hello::Purpose::kStatusTable);
    ForEachPart(table.substr(std::min(table.find(" PID "), table.size())), '\n', add);
  } catch (const std::runtime_error& error) {
    Findings::Note(error.what());
  }
  return rows;
}

std::string Who(const Inspection& process) {
  return process.name + " (pid " + std::to_string(process.pid) + ")";
}

std::string Because(const Work& work) {
  const auto* const reason = std::ranges::find(kCpuReasons, work.reason, &CpuReasonText::name);
  if (reason == kCpuReasons.end()) return "for a reason that this release does not know";
  return "because " + std::string(reason->meaning) + " (" + work.reason + ")";
}

std::string Totals(const Work& work) {
  std::string text = std::to_string(work.key_device) + " of " +
                     std::to_string(work.key_device + work.key_cpu) + " " + work.kind +
                     " operations";
  if (work.bulk_device != 0) {
    text += " and " + std::to_string(work.bulk_device) + " AES or HMAC updates";
  }
  return text + " ran on the device";
}

// Describe prints a process's line, and returns whether it has used a key or the device.
bool Describe(const std::string& who, const Work& all, const Work& recent) {
  if (recent.key_cpu != 0 && !recent.reached_device()) {
    Findings::Note(who + " is on the CPU, " + Because(recent) + ": " + Totals(all));
  } else if (all.reached_device()) {
    Findings::Pass(who + " is offloading: " + Totals(all) +
                   (all.key_cpu != 0 ? "; the rest mainly " + Because(all) : ""));
  } else if (all.key_cpu != 0) {
    Findings::Note(who + " is on the CPU, " + Because(all) + ": " + Totals(all));
  } else if (all.bulk_cpu != 0) {
    Findings::Note(who + " has used only AES or HMAC, on the CPU " + Because(all));
    return false;
  } else {
    Findings::Note(who + " has loaded gpussl, with no sign of use");
    return false;
  }
  return true;
}

struct Member {
  Inspection seen;
  std::optional<Work> all;  // Nothing where neither the process nor the daemon tells.
  Work recent;
};

std::vector<Member> Observe(pid_t pid, const std::string& socket) {
  std::map<pid_t, Inspection> earlier;
  for (const pid_t each : FamilyOf(pid)) earlier[each] = Inspect(each);
  if (earlier[pid].counters || earlier.size() > 1) std::this_thread::sleep_for(kBetweenReadings);

  std::vector<Member> family;
  std::optional<std::map<pid_t, Work>> rows;
  for (const pid_t each : FamilyOf(pid)) {
    Member member = {Inspect(each)};
    if (member.seen.name.empty()) {
      if (each == pid) throw std::runtime_error("there is no process " + std::to_string(pid));
      continue;
    }
    if (const std::optional<Counters>& now = member.seen.counters) {
      member.all = WorkBetween({}, *now);
      const Work recent = WorkBetween(earlier[each].counters.value_or(*now), *now);
      // A process that has executed a program meanwhile has started its counts again.
      if (recent.key_cpu <= member.all->key_cpu) member.recent = recent;
    } else if (!member.seen.why_no_counters.empty()) {
      if (!rows) rows = DaemonsRows(socket);
      if (rows->contains(each)) member.all = rows->at(each);
    }
    family.push_back(std::move(member));
  }
  return family;
}

// DescribeAll returns whether any member is known to have worked, or may have.
bool DescribeAll(const std::vector<Member>& family) {
  bool used = false;
  for (const auto& [seen, all, recent] : family) {
    if (seen.counters) {
      used |= Describe(Who(seen), *all, recent);
    } else if (all) {
      used |= Describe(Who(seen) + ", by the daemon's count since " + seen.why_no_counters + ",",
                       *all, recent);
    } else if (!seen.why_no_counters.empty()) {
      Findings::Note(Who(seen) + " is not a client of the daemon; no more can be said, since " +
                     seen.why_no_counters);
      used = true;
    } else {
      Findings::Note(Who(seen) + " has not loaded gpussl");
    }
  }
  return used;
}

}  // namespace

int CheckProcess(pid_t pid, const std::string& socket, bool require_device) {
  Findings findings;
  const std::vector<Member> family = Observe(pid, socket);
  const Inspection& first = family.front().seen;
  const bool reached = std::ranges::any_of(
      family, [](const Member& each) { return each.all && each.all->reached_device(); });

  // Any member will do: HAProxy's master executes itself again after starting its workers.
  const auto loader =
      std::ranges::find_if(family, [](const Member& each) { return !each.seen.module.empty(); });
  if (loader != family.end()) {
    const std::string& module = loader->seen.module;
    (reached ? Findings::Pass : Findings::Note)(Who(loader->seen) + " has loaded " + module);
    if (module.ends_with("(deleted)")) {
      Findings::Note("that file has been replaced since; restart the process to use the new one");
    }
  } else if (std::ranges::none_of(family,
                                  [](const Member& each) { return each.all.has_value(); })) {
    for (const Member& member : family) {
      if (member.seen.maps_readable) continue;
      throw std::runtime_error("run this as root: cannot read the memory map of " +
                               Who(member.seen));
    }
    findings.Fail(Who(first) + " has not loaded gpussl. " +
                  (first.has_libcrypto
                       ? "Run gpussl check --config on the openssl.cnf that it reads, see that "
                         "OPENSSL_CONF reaches it, and restart it: a reload is not enough"
                       : "It does not use the system's OpenSSL (libcrypto.so.3 or .4)"));
    return findings.exit_status();
  }

  if (!DescribeAll(family)) {
    Findings::Note(
        "no signature has come to gpussl. If the program has had work, its keys are of a kind that "
        "stays on the CPU, it needs ecdsa_programs for a P-384 key or legacy_api = on, it asks for "
        "another provider, or the processes that worked have ended");
  }
  if (require_device && !reached) {
    findings.Fail("there is no sign that this program's work has reached the device");
  }
  return findings.exit_status();
}

}  // namespace gpussl::cli
