#include <array>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "batching/calls/client/target.h"
#include "batching/calls/daemon/admission.h"
#include "batching/commands/cli/metrics_server.h"
#include "batching/commands/cli/options.h"
#include "batching/common/system/environment.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl::cli {

std::string DefaultSocket() {
  const std::string path(Unquote(Trim(FromEnvironment("socket").value_or(""))));
  return path.empty() || Fold(path) == "none" ? kDefaultSocket : path;
}

std::string DefaultTuningFile() {
  const std::string value(Unquote(Trim(FromEnvironment("tuning").value_or(""))));
  return value.empty() ? kDefaultTuningFile : ParsePathOrNone(value);
}

std::string FetchStatus(const std::string& socket, Hello::Purpose form) {
  const Descriptor daemon = ConnectTo(socket);
  if (!daemon && (errno == ENOENT || errno == ECONNREFUSED)) {
    throw std::runtime_error("no daemon is serving " + socket +
                             "; start gpussl serve, or name its socket with --socket");
  }
  if (!daemon && errno == EACCES) {
    struct stat file = {};
    if (stat(socket.c_str(), &file) != 0) ThrowErrno("cannot enter the folder of " + socket);
    throw std::runtime_error("user " + UserName(geteuid()) + " may not open " + socket +
                             ". To admit them: " + HowToAdmit(geteuid(), file.st_gid) +
                             ", and log in again");
  }
  if (!daemon || !SendMessage(daemon.get(), Hello{.purpose = form})) {
    ThrowErrno("cannot reach the daemon at " + socket);
  }
  if (!AwaitReadable(daemon.get(), 5s)) {
    throw std::runtime_error("the daemon at " + socket + " (" + PidInWords(PeerOf(daemon).pid) +
                             ") does not answer: it is starting, stopped or hung");
  }
  Welcome welcome = {.magic = 0};
  const Packet packet = ReceiveMessage(daemon.get(), welcome);
  if (welcome.magic != kMagic || welcome.answer != Welcome::Answer::kStatus ||
      packet.files.size() != 1) {
    throw std::runtime_error("the process at " + socket + " gave no status");
  }
  std::string text;
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = read(packet.files[0].get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), size);
  }
  return text;
}

int ShowStatus(Arguments arguments) {
  std::string socket = DefaultSocket();
  bool json = false;
  bool prometheus = false;
  bool watch = false;
  std::optional<ListenAddress> listen;
  ParseOptions(arguments, {{"socket", [&](const std::string& path) { socket = path; }},
                           {"json", &json},
                           {"prometheus", &prometheus},
                           {"watch", &watch},
                           {"listen", [&](const std::string& address) {
                              listen = ParseListenAddress(address, kMetricsPort);
                            }}});
  if (json && prometheus) throw UsageError("--json and --prometheus exclude each other");
  if (listen) {
    if (json || watch) throw UsageError("--listen excludes --json and --watch");
    ServeMetrics(*listen, socket);
    return 0;
  }
  const Hello::Purpose form = json         ? Hello::Purpose::kStatusJson
                              : prometheus ? Hello::Purpose::kStatusPrometheus
                              : watch      ? Hello::Purpose::kStatusOfLastSecond
                                           : Hello::Purpose::kStatusTable;
  if (!watch) {
    std::cout << FetchStatus(socket, form);
    return 0;
  }

  const bool redraw = form == Hello::Purpose::kStatusOfLastSecond && isatty(STDOUT_FILENO) == 1;
  while (std::cout) {
    if (redraw) std::cout << "\x1b[H\x1b[2J";
    try {
      std::cout << FetchStatus(socket, form) << std::flush;
    } catch (const std::exception& error) {
      std::cerr << "gpussl: " << error.what() << '\n';  // It may come back.
    }
    std::this_thread::sleep_for(1s);
  }
  return kExitFailure;
}

}  // namespace gpussl::cli
