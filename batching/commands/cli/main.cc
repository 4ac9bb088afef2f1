#include <algorithm>
#include <iostream>

#include "batching/commands/cli/commands.h"
#include "batching/commands/cli/fleet_help.h"
#include "batching/commands/cli/key_help.h"
#include "batching/commands/cli/sign_help.h"
#include "batching/commands/cli/standard_streams.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
  std::string_view help;
};

constexpr Command kCommands[] = {
    {"check", Check, "is the provider loaded, routed to, and right? If not, why",
     R"([--config FILE] [--require-device]
       gpussl check --pid N [--require-device] [--socket PATH]

Loads OpenSSL's configuration as any program would, and compares the device's results with the
default provider's. Exits with 1 if something is wrong. A host with no GPU passes, unless the
settings ask for a device.

With --pid, says of a running process and each of its descendants whether it is offloading, is on
the CPU and why, or has loaded gpussl with no sign of use. Exits with 1 if none has loaded gpussl.

  --config FILE     the file to load, instead of $OPENSSL_CONF or the system's
  --require-device  fail if the CPU would do all the work or, with --pid, has done it all
  --pid N           the running process to examine; that usually needs root
  --socket PATH     with --pid, the daemon to ask where a process's counters cannot be read

Example: OPENSSL_CONF=build/openssl.cnf gpussl check
)"},
    {"enable", Enable, "make an openssl.cnf load gpussl",
     R"([--set NAME=VALUE]... [--config FILE] [--module FILE] [--dry-run]

Adds one marked block to the end of the file, after trying the result, and keeps a backup beside it.
An earlier release's block is brought up to date, and keeps its settings. A file that turns FIPS on,
or activates another provider of RSA keys, is refused.
Exits with 0 if gpussl is then enabled, and with 1, leaving the file as it was, if it cannot be.

  --set NAME=VALUE  change a setting, which then outlives gpussl disable; NAME= is its default
  --config FILE     the file to edit, instead of $OPENSSL_CONF or the system's
  --module FILE     the provider to name (default: the gpussl.so that came with this command)
  --dry-run         try and show the change, and write nothing

Example: sudo gpussl enable --set legacy_api=on
)"},
    {"disable", Disable, "undo gpussl enable",
     R"([--config FILE] [--dry-run]

Removes the block that gpussl enable added, and keeps a backup and the settings beside the file.
Exits with 0 if gpussl is then disabled, and with 1, leaving the file as it was, if it cannot be.

  --config FILE  the file to edit, instead of $OPENSSL_CONF or the system's
  --dry-run      try and show the change, and write nothing

Example: sudo gpussl disable
)"},
    {"estimate", Estimate, "what would a GPU gain on this host? Needs none",
     R"([--json] [--gpu NAME] [--round-trip MS]

Times a TLS handshake and each kind of key on every core that it may use, for two seconds, and
prints the handshakes a second that a server on those cores would make with a GPU and without.

  --json           one line of JSON
  --gpu NAME       the measured GPU to assume (default H100)
  --round-trip MS  the GPU is on another host, this far away by ping, and serves many like this one

Example: taskset -c 0-3 gpussl estimate
)"},
    {"key", ManageKeys, "manage the keys that only the daemon holds", kKeyHelp},
    {"serve", Serve, "own the GPUs, and serve every process on this host",
     R"([--socket PATH]... [--device LIST] [--cores LISTS] [--group GROUP] [--tuning FILE]
                    [--keys DIR] [--audit FILE] [--gateway-socket PATH [--gateway-group GROUP]]
                    [--remote HOST:PORT... --identity FILE]

Runs in the foreground until SIGTERM or SIGINT. Exits with 1 if it cannot start, or once no device
works. With --keys, a key in the default folder, --gateway-socket or --remote, it needs no device.

  --socket PATH  where to listen; repeatable (default $GPUSSL_SOCKET, else /run/gpussl/gpussl.sock)
  --device LIST  auto, GPU indices such as 0,1, or emulator (default $GPUSSL_DEVICE, else auto)
  --cores LISTS  cores near each device, such as 0-7/8-15 (default $GPUSSL_CORES, else by Linux)
  --tuning FILE  from gpussl tune, or none (default $GPUSSL_TUNING, else /var/lib/gpussl/tuning)
  --group GROUP  the sockets' group, whose members may connect (default: this user's)
  --keys DIR     the folder of the keys that it holds (default /var/lib/gpussl/keys)
  --audit FILE   add a line of JSON for each use or refusal of a held key; SIGHUP reopens it

  --gateway-socket PATH  where to listen for gpussl gateway, which serves the keys to other hosts
  --gateway-group GROUP  that socket's group, which is for gateways alone (default: no group)
  --remote HOST:PORT     be a relay: use the held keys of the gateway there; give each gateway
  --identity FILE        the relay's key and certificate, and the authority's; see gpussl fleet

Example: gpussl serve --socket /run/gpussl/gpussl.sock --group www-data
)"},
    {"gateway", ServeGateway, "serve the daemon's held keys to other hosts", kGatewayHelp},
    {"fleet", ManageFleet, "make the identities of gateways and relays", kFleetHelp},
    {"status", ShowStatus, "is the daemon being used, and if not, why?",
     R"([--socket PATH] [--json | --prometheus] [--watch]
       gpussl status --listen HOST:PORT [--socket PATH]

Shows where each client's operations ran. Exits with 1 if the daemon does not answer.

With --listen, serves the metrics at /metrics until SIGTERM or SIGINT, whether or not the daemon is
there. Anyone who can reach that port can read them.

  --socket PATH       the daemon's socket (default $GPUSSL_SOCKET, else /run/gpussl/gpussl.sock)
  --json              one line of JSON
  --prometheus        Prometheus's text format
  --watch             again every second, until interrupted; the table then counts that second alone
  --listen HOST:PORT  such as 127.0.0.1:9836, or :9836 for every address

Example: gpussl status --watch
)"},
    {"sign", SignOrDecrypt, "sign many digests or messages with one key", kSignHelp},
    {"decrypt", SignOrDecrypt, "decrypt many ciphertexts with one RSA key", kSignHelp},
    {"tune", Tune, "measure this host, and write its thresholds and launch plans",
     R"([--out FILE] [--device INDEX]

Takes under a minute, and needs the GPU and a core to itself. Prints what this host stands to gain,
and the worker count to use. Exits with 1, and leaves an earlier file as it was, if it cannot finish.

  --out FILE      where to write (default $GPUSSL_TUNING, else /var/lib/gpussl/tuning)
  --device INDEX  auto (default), a GPU's index, or emulator

Example: sudo gpussl tune
)"},
};

void PrintOverview(std::ostream& out) {
  out << "usage: gpussl COMMAND [OPTION]...\n\n";
  for (const Command& command : kCommands) {
    out << "  " << command.name << std::string(10 - command.name.size(), ' ') << command.summary
        << '\n';
  }
  out << "\ngpussl COMMAND --help describes a command; gpussl --version gives the version.\n";
}

int Run(Arguments arguments) {
  const auto has = [&](std::string_view flag) {
    return std::ranges::any_of(arguments, [&](const char* each) { return flag == each; });
  };
  if (has("--version")) {
    std::cout << "gpussl " GPUSSL_VERSION "\n";
    return 0;
  }
  const bool help = has("--help") || has("-h");
  const std::string_view name = arguments.empty() ? "" : arguments[0];
  const auto* const command = std::ranges::find(kCommands, name, &Command::name);
  if (command == std::end(kCommands)) {
    if (!help && !name.empty()) Say("there is no command \"" + std::string(name) + "\"");
    PrintOverview(help ? std::cout : std::cerr);
    return help ? 0 : kExitUsage;
  }
  if (help) {
    std::string text(command->help);
    if (const size_t at = text.find(kTypesInHelp); at != std::string::npos) {
      text.replace(at, kTypesInHelp.size(), TypesToGenerate());
    }
    std::cout << "usage: gpussl " << name << ' ' << text;
    return 0;
  }
  try {
    return command->run(arguments);
  } catch (const UsageError& error) {
    Say(std::string(error.what()) + "; see gpussl " + std::string(name) + " --help");
    return kExitUsage;
  } catch (const std::exception& error) {
    Say(error.what());
    return kExitFailure;
  }
}

}  // namespace
}  // namespace gpussl::cli

int main(int argc, char** argv) {
  return gpussl::cli::WithCheckedOutput(
      [&] { return gpussl::cli::Run(std::span(argv, argc).subspan(std::min(argc, 1))); });
}
