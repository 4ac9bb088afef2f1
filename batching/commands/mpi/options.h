// The command line of gpussl-mpi.
#pragma once

#include <gpussl/gpussl.h>

#include <optional>
#include <string>

#include "batching/commands/cli/commands.h"

namespace gpussl::mpi {

extern const char* const kHelp;

struct Options {
  gpussl_message message = {};  // The operation, the padding and the digest.
  std::string key, in, out, lengths;
  std::optional<std::string> pass;  // Where the key's passphrase comes from.
  std::string threads = "1";
};

// ReadOptions throws cli::UsageError. `arguments` starts with the operation.
Options ReadOptions(cli::Arguments arguments);

}  // namespace gpussl::mpi
