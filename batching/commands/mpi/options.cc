#include "batching/commands/mpi/options.h"

#include <map>

#include "batching/commands/cli/options.h"
#include "batching/common/devices/choices.h"
#include "batching/common/system/text.h"

namespace gpussl::mpi {
namespace {

uint8_t OneOf(const std::map<std::string, uint8_t>& choices, const std::string& text) {
  if (const auto found = choices.find(Fold(text)); found != choices.end()) return found->second;
  std::string names;
  for (const auto& [name, value] : choices) names += (names.empty() ? "" : ", ") + name;
  throw std::invalid_argument("use one of " + names);
}

}  // namespace

const char* const kHelp =
    R"(usage: mpirun -n RANKS gpussl-mpi decrypt|sign --key FILE --padding NAME --in FILE --out FILE

Decrypts ciphertexts of the modulus' size, or signs SHA-256 digests, given back to back. The output
is in the same order. Rank 0 reads and writes the files; each rank reads the key from its own disk.
Exits with 1, and leaves the output as it was, if anything fails, and with 2 on a wrong option.

  --key FILE      an RSA private key: PEM, DER or PKCS#12
  --pass SOURCE   its passphrase: file:PATH (the first line) or env:NAME
  --padding NAME  decrypt: oaep, pkcs1 or none; sign: pkcs1, pss, or none for whole blocks
  --digest NAME   sha1, sha224, sha256, sha384 or sha512 (default: sha1 for oaep, sha256 for sign)
  --lengths FILE  also write each output's length, one number to a line
  --threads N     for each rank's work on the CPU (default 1)

Example: mpirun -n 4 gpussl-mpi sign --key key.pem --padding pkcs1 --in digests --out signatures
)";

Options ReadOptions(cli::Arguments arguments) {
  const std::string operation = arguments.empty() ? "" : Fold(arguments[0]);
  if (operation != "sign" && operation != "decrypt") {
    throw cli::UsageError("the first argument must be decrypt or sign");
  }
  const bool signs = operation == "sign";
  Options options;
  gpussl_message& message = options.message;
  message.operation = signs ? GPUSSL_RSA_SIGN : GPUSSL_RSA_DECRYPT;
  message.digest = signs ? GPUSSL_DIGEST_SHA256 : GPUSSL_DIGEST_SHA1;

  std::string padding;
  const auto into = [](auto& field) { return [&field](const std::string& text) { field = text; }; };
  const auto set_padding = [&](const std::string& text) {
    message.padding =
        OneOf({{"none", GPUSSL_PADDING_NONE},
               {"pkcs1", GPUSSL_PADDING_PKCS1},
               {signs ? "pss" : "oaep", signs ? GPUSSL_PADDING_PSS : GPUSSL_PADDING_OAEP}},
              padding = text);
  };
  const auto set_digest = [&](const std::string& text) {
    message.digest = OneOf({{"sha1", GPUSSL_DIGEST_SHA1},
                            {"sha224", GPUSSL_DIGEST_SHA224},
                            {"sha256", GPUSSL_DIGEST_SHA256},
                            {"sha384", GPUSSL_DIGEST_SHA384},
                            {"sha512", GPUSSL_DIGEST_SHA512}},
                           text);
  };
  const auto set_threads = [&](const std::string& text) {
    options.threads = std::to_string(ParseInRange(text, 1, 256, "threads"));
  };
  cli::ParseOptions(arguments, {{"key", into(options.key)},
                                {"pass", into(options.pass)},
                                {"in", into(options.in)},
                                {"out", into(options.out)},
                                {"lengths", into(options.lengths)},
                                {"padding", set_padding},
                                {"digest", set_digest},
                                {"threads", set_threads}});
  const std::pair<const char*, const std::string&> required[] = {
      {"key", options.key}, {"padding", padding}, {"in", options.in}, {"out", options.out}};
  for (const auto& [name, value] : required) {
    if (value.empty()) throw cli::UsageError(std::string("--") + name + " is missing");
  }
  if (options.lengths == options.out) throw cli::UsageError("--lengths and --out name one file");
  return options;
}

}  // namespace gpussl::mpi
