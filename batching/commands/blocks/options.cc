#include "batching/commands/blocks/options.h"

#include <map>

#include "batching/common/devices/choices.h"
#include "batching/common/system/text.h"

namespace gpussl::blocks {
namespace {

constexpr uint32_t kMostThreads = 256;

template <typename T>
T OneOf(const std::map<std::string, T>& choices, const std::string& text) {
  std::string word = Fold(text);
  std::erase(word, '-');  // As in SHA-256.
  if (const auto found = choices.find(word); found != choices.end()) return found->second;
  std::string names;
  for (const auto& [name, value] : choices) names += (names.empty() ? "" : ", ") + name;
  throw std::invalid_argument("use one of " + names);
}

gpussl_padding ParsePadding(const std::string& text, bool signs) {
  return OneOf<gpussl_padding>(
      {{"none", GPUSSL_PADDING_NONE},
       {"pkcs1", GPUSSL_PADDING_PKCS1},
       {signs ? "pss" : "oaep", signs ? GPUSSL_PADDING_PSS : GPUSSL_PADDING_OAEP}},
      text);
}

gpussl_digest ParseDigest(const std::string& text) {
  return OneOf<gpussl_digest>({{"sha1", GPUSSL_DIGEST_SHA1},
                               {"sha224", GPUSSL_DIGEST_SHA224},
                               {"sha256", GPUSSL_DIGEST_SHA256},
                               {"sha384", GPUSSL_DIGEST_SHA384},
                               {"sha512", GPUSSL_DIGEST_SHA512}},
                              text);
}

gpussl_encoding ParseEncoding(const std::string& text) {
  return OneOf<gpussl_encoding>({{"der", GPUSSL_ENCODING_DER}, {"raw", GPUSSL_ENCODING_RAW}}, text);
}

Format ParseFormat(const std::string& text) {
  return OneOf<Format>({{"raw", Format::kRaw}, {"hex", Format::kHex}, {"base64", Format::kBase64}},
                       text);
}

BlankLines ParseBlankLines(const std::string& text) {
  return OneOf<BlankLines>({{"sign", BlankLines::kSign}, {"skip", BlankLines::kSkip}}, text);
}

LoneCr ParseLoneCr(const std::string& text) {
  return OneOf<LoneCr>({{"keep", LoneCr::kKeep}, {"split", LoneCr::kSplit}}, text);
}

}  // namespace

Options ReadOptions(cli::Arguments arguments, uint32_t default_threads,
                    std::vector<cli::Option> own) {
  const std::string operation = arguments.empty() ? "" : Fold(arguments[0]);
  if (operation != "sign" && operation != "decrypt") {
    throw cli::UsageError("the first argument must be decrypt or sign");
  }
  const bool signs = operation == "sign";
  Options options = {.signs = signs, .threads = std::min(default_threads, kMostThreads)};

  using Text = const std::string&;
  const auto into = [](auto& field) { return [&field](Text text) { field = text; }; };
  own.insert(own.end(),
             {{"key", into(options.key)},
              {"pass", into(options.pass)},
              {"in", into(options.in)},
              {"out", into(options.out)},
              {"lengths", into(options.lengths)},
              {"messages", &options.messages},
              {"blank-lines", [&](Text text) { options.blank_lines = ParseBlankLines(text); }},
              {"lone-cr", [&](Text text) { options.lone_cr = ParseLoneCr(text); }},
              {"padding", [&](Text text) { options.padding = ParsePadding(text, signs); }},
              {"digest", [&](Text text) { options.digest = ParseDigest(text); }},
              {"encoding", [&](Text text) { options.encoding = ParseEncoding(text); }},
              {"format", [&](Text text) { options.format = ParseFormat(text); }},
              {"threads", [&](Text text) {
                 options.threads = ParseInRange(text, 1, kMostThreads, "threads");
               }}});
  cli::ParseOptions(arguments, own);
  const std::pair<const char*, Text> required[] = {
      {"key", options.key}, {"in", options.in}, {"out", options.out}};
  for (const auto& [name, value] : required) {
    if (value.empty()) throw cli::UsageError(std::string("--") + name + " is missing");
  }
  if (options.lengths == options.out) throw cli::UsageError("--lengths and --out name one file");
  if (options.messages && (!signs || options.padding == GPUSSL_PADDING_NONE)) {
    throw cli::UsageError("--messages is for signing, and not with --padding none");
  }
  if (!options.messages) {
    if (options.blank_lines != BlankLines::kUnsettled || options.lone_cr != LoneCr::kUnsettled) {
      throw cli::UsageError("--blank-lines and --lone-cr are for --messages");
    }
    // No digest or ciphertext is blank, or holds a CR.
    options.blank_lines = BlankLines::kSkip;
    options.lone_cr = LoneCr::kSplit;
  }
  return options;
}

}  // namespace gpussl::blocks
