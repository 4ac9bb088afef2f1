#include "batching/commands/blocks/task.h"

#include "batching/keys/key_file.h"
#include "batching/payloads/key_message.h"

namespace gpussl::blocks {
namespace {

void RequireSuitable(const Options& options, const Codec::Traits& traits, std::string_view title) {
  const auto refuse = [&](const std::string& rule) {
    throw cli::UsageError(rule + ", and " + options.key + " is a key for " + std::string(title));
  };
  if (!traits.pads && !options.signs) refuse("only RSA decrypts");
  if (!traits.pads && options.padding) refuse("--padding is for RSA alone");
  if (traits.raw_bytes == 0 && options.encoding) refuse("--encoding is for ECDSA alone");
  if (!traits.signs_digests && options.digest) refuse("--digest is for RSA and ECDSA alone");
  if (!traits.signs_digests && !options.messages) {
    refuse("--messages is missing: only RSA and ECDSA sign digests");
  }
  if (traits.pads && !traits.is_pss_only && !options.padding) {
    throw cli::UsageError("--padding is missing");
  }
}

}  // namespace

Task::Task(const Options& options)
    : key(std::make_shared<payloads::EngineKey>(ReadKeyOrReference(options.key, options.pass),
                                                options.key)) {
  const Codec::Traits& traits = key->codec().traits();
  RequireSuitable(options, traits, key->scheme().title);
  if (!traits.signs_digests) {
    message.operation = GPUSSL_SIGN_MESSAGE;
    return;
  }
  gpussl_digest usual = options.signs ? GPUSSL_DIGEST_SHA256 : GPUSSL_DIGEST_SHA1;
  if (traits.only_hash != nullptr) usual = key->Facts().only_digest;
  message.operation = options.signs ? GPUSSL_SIGN : GPUSSL_RSA_DECRYPT;
  message.digest = options.digest.value_or(usual);
  message.encoding = options.encoding.value_or(GPUSSL_ENCODING_DER);
  if (traits.pads) message.padding = options.padding.value_or(GPUSSL_PADDING_PSS);

  const bool takes_blocks = !options.signs || options.padding == GPUSSL_PADDING_NONE;
  if (!takes_blocks) hash = payloads::HashNumbered(message.digest);
  message.input_length = takes_blocks ? traits.signature_bytes : hash->size;
  if (const char* const why = payloads::WhyNotWithKey(message, key.get())) {
    throw std::runtime_error(options.key + " cannot be used with these options: " + why);
  }
}

}  // namespace gpussl::blocks
