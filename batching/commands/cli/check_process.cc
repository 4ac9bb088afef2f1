// `gpussl check --pid`: nginx and HAProxy ignore a wrong module path in silence, so this looks at
// what a running process has mapped.
#include <filesystem>
#include <fstream>
#include <set>

#include "batching/commands/cli/findings.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {
namespace {

std::string ProcFile(pid_t pid, const char* name) {
  return "/proc/" + std::to_string(pid) + "/" + name;
}

std::string FirstLine(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::set<pid_t> WithChildren(pid_t parent) {
  std::set<pid_t> family = {parent};
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::optional<uint32_t> pid = ParseNumber(entry.path().filename().string());
    if (!pid) continue;
    // After the name, in brackets, come the state and the parent.
    const std::string stat = FirstLine(entry.path() / "stat");
    const size_t name_end = stat.rfind(") ");
    if (name_end == std::string::npos || stat.size() < name_end + 4) continue;
    if (stat[name_end + 2] != 'Z' && std::strtol(&stat[name_end + 4], nullptr, 10) == parent) {
      family.insert(static_cast<pid_t>(*pid));
    }
  }
  return family;
}

struct Mapped {
  std::string module;
  bool libcrypto = false;
};

Mapped ReadMaps(pid_t pid) {
  std::ifstream maps(ProcFile(pid, "maps"));
  if (!maps && errno == ENOENT) {
    throw std::runtime_error("there is no process " + std::to_string(pid));
  }
  if (!maps) ThrowErrno("run this as root: cannot read " + ProcFile(pid, "maps"));
  Mapped mapped;
  for (std::string line; std::getline(maps, line);) {
    const std::string path = line.substr(std::min(line.find('/'), line.size()));
    const std::string name = std::filesystem::path(path).filename();
    if (name.starts_with("gpussl.so")) mapped.module = path;
    mapped.libcrypto = mapped.libcrypto || name.starts_with("libcrypto.so.3");
  }
  return mapped;
}

void ShowCounters(const std::set<pid_t>& family, const std::string& socket) try {
  std::string rows;
  std::string heading;
  ForEachPart(FetchStatus(socket, Hello::Purpose::kStatusTable), '\n', [&](std::string_view line) {
    const std::string_view first = Trim(line).substr(0, Trim(line).find(' '));
    if (first == "PID") heading = line;
    const auto pid = static_cast<pid_t>(ParseNumber(first).value_or(0));
    if (!heading.empty() && family.contains(pid)) rows.append("\n").append(line);
  });
  if (!rows.empty()) return Findings::Pass("the daemon has these as clients:\n" + heading + rows);
  Findings::Note("none is a client of the daemon at " + socket +
                 " yet. A process connects at its fourth private operation, if it may open the "
                 "socket and its configuration has default_properties = ?provider=gpussl");
} catch (const std::runtime_error& error) {
  Findings::Note(error.what());
}

}  // namespace

int CheckProcess(pid_t pid, const std::string& socket) {
  Findings findings;
  Mapped mapped = ReadMaps(pid);
  const std::set<pid_t> family = WithChildren(pid);
  // The workers are what matters: HAProxy's master executes itself again after starting them.
  for (const pid_t member : family) {
    try {
      if (mapped.module.empty()) mapped.module = ReadMaps(member).module;
    } catch (const std::runtime_error&) {
      // That worker has just exited.
    }
  }
  const std::string who = FirstLine(ProcFile(pid, "comm")) + " (pid " + std::to_string(pid) + ")";
  if (mapped.module.empty()) {
    findings.Fail(who + " has not loaded gpussl. " +
                  (mapped.libcrypto
                       ? "Run gpussl check --config on the openssl.cnf that it reads, see that "
                         "OPENSSL_CONF reaches it, and restart it: a reload is not enough"
                       : "It does not use the system's OpenSSL 3 (libcrypto.so.3)"));
    return findings.exit_status();
  }
  Findings::Pass(who + " has loaded " + mapped.module);
  if (mapped.module.ends_with("(deleted)")) {
    Findings::Note("that file has been replaced since; restart the process to use the new one");
  }
  ShowCounters(family, socket);
  return findings.exit_status();
}

}  // namespace gpussl::cli
