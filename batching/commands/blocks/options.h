// The command line of gpussl sign, gpussl decrypt and gpussl-mpi.
#pragma once

#include <gpussl/gpussl.h>

#include <optional>
#include <string>
#include <vector>

#include "batching/commands/blocks/formats.h"
#include "batching/commands/cli/options.h"

namespace gpussl::blocks {

// What becomes of a message's blank line, and of a CR with no LF after it. Unless an option settles
// them, either is refused wherever it could shift the outputs that follow.
enum class BlankLines : uint8_t { kUnsettled, kSign, kSkip };
enum class LoneCr : uint8_t { kUnsettled, kKeep, kSplit };

struct Options {
  bool signs = false;
  std::string key;
  std::string in;
  std::string out;
  std::string lengths;
  std::optional<std::string> pass;  // Where the key's passphrase comes from.
  std::optional<gpussl_padding> padding;
  std::optional<gpussl_digest> digest;
  std::optional<gpussl_encoding> encoding;
  std::optional<Format> format;
  bool messages = false;
  BlankLines blank_lines = BlankLines::kUnsettled;
  LoneCr lone_cr = LoneCr::kUnsettled;
  uint32_t threads = 0;
};

// ReadOptions throws cli::UsageError. `arguments` starts with the operation, and `own` are the
// options of this program alone.
Options ReadOptions(cli::Arguments arguments, uint32_t default_threads,
                    std::vector<cli::Option> own = {});

}  // namespace gpussl::blocks
