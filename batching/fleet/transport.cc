#include "batching/fleet/transport.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "batching/common/system/event_log.h"

namespace gpussl::fleet {
namespace {

constexpr const char* kModule = "gpussl-grpc.so";

std::filesystem::path FindModule() {
  const std::filesystem::path home = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const std::filesystem::path& folder : {home, home / GPUSSL_PRIVATE_LIBRARIES}) {
    if (std::filesystem::exists(folder / kModule)) return (folder / kModule).lexically_normal();
  }
  throw std::runtime_error("relays and gateways need " + std::string(kModule) +
                           "; install the package gpussl-fleet, or build gpussl with gRPC");
}

const Transport& Load() {
  const std::string path = FindModule();
  // gRPC's own resolver ignores nsswitch.conf, and waits for DNS even for a name in /etc/hosts.
  setenv("GRPC_DNS_RESOLVER", "native", /*overwrite=*/0);
  void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* const symbol = module != nullptr ? dlsym(module, kTransportSymbol) : nullptr;
  if (symbol == nullptr) throw std::runtime_error("cannot load " + path + ": " + dlerror());
  const auto& transport = *static_cast<const Transport*>(symbol);
  if (std::string_view(transport.version) != GPUSSL_VERSION) {
    throw std::runtime_error(path + " is of gpussl " + transport.version +
                             ", and this command is of " GPUSSL_VERSION);
  }
  transport.log_to([](std::string_view line) { LogEvent("gRPC", "gRPC: " + std::string(line)); });
  return transport;
}

}  // namespace

const Transport& LoadTransport() {
  static const Transport& transport = Load();
  return transport;
}

}  // namespace gpussl::fleet
