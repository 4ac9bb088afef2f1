// `gpussl serve`, but its device fails while the file $LOSE_DEVICE exists. As after a fault that
// ruins CUDA's context, or a failed start of CUDA, only a new process gets it back.
#include <cstdlib>

#include "batching/calls/daemon/daemon.h"
#include "batching/commands/cli/options.h"
#include "batching/common/devices/choices.h"
#include "tests/support/faulty_device.h"

int main(int argc, char** argv) {
  using namespace gpussl;  // NOLINT(google-build-using-namespace)
  static test::Misbehaviour how;
  const auto look = [] {
    if (access(std::getenv("LOSE_DEVICE"), F_OK) == 0) {
      how.refuses_launches = how.refuses_to_open = true;
    }
  };
  look();
  how.watch = [look](const auto&...) { look(); };

  const auto open = [is_lost_at_the_start = how.refuses_to_open.load()](int number) {
    if (is_lost_at_the_start) throw CudaDidNotStart("system not yet initialized, says the test");
    return test::OpenFaultyDevice(number, how);
  };
  DaemonOptions options = {.open = open};
  const auto set_group = [&](const std::string& /*nogroup*/) { options.group = 65534; };
  cli::ParseOptions(
      std::span(argv, argc).subspan(1),
      {{"socket", [&](const std::string& path) { options.sockets = {path}; }},
       {"device", [&](const std::string& list) { options.hardware.devices = ParseDevices(list); }},
       {"keys", [&](const std::string& path) { options.keys.folder = path; }},
       {"gateway-socket", [&](const std::string& path) { options.gateway_socket = path; }},
       {"group", set_group}});
  Daemon(options).Serve();
}
