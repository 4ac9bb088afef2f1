// The command line of gpussl sign, gpussl decrypt and gpussl-mpi.
#pragma once

#include <gpussl/gpussl.h>
#include <openssl/types.h>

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
  [[nodiscard]] bool signs() const { return message.operation == GPUSSL_RSA_SIGN; }
  [[nodiscard]] bool takes_digests() const {
    return signs() && message.padding != GPUSSL_PADDING_NONE;
  }
  [[nodiscard]] const EVP_MD* digest() const;
  // BlockBytes is the size of one input. It throws if the key is not for RSA.
  [[nodiscard]] size_t BlockBytes(const EVP_PKEY* loaded) const;

  gpussl_message message = {};  // The operation, the padding and the digest.
  std::string key, in, out, lengths;
  std::optional<std::string> pass;  // Where the key's passphrase comes from.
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
