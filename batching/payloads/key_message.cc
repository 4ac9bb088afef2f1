#include "batching/payloads/key_message.h"

#include <algorithm>

namespace gpussl::payloads {
namespace {

std::optional<Codec::Padding> PaddingOf(const gpussl_message& message) {
  switch (message.padding) {
    case GPUSSL_PADDING_NONE:
      return Codec::Padding::kNone;
    case GPUSSL_PADDING_PKCS1:
      return Codec::Padding::kPkcs1;
    case GPUSSL_PADDING_PSS:
      return Codec::Padding::kPss;
    case GPUSSL_PADDING_X931:
      return Codec::Padding::kX931;
    case GPUSSL_PADDING_OAEP:
      return Codec::Padding::kOaep;
    case GPUSSL_PADDING_TLS_PREMASTER:
      return Codec::Padding::kTlsPremaster;
    default:
      return std::nullopt;
  }
}

Codec::Task TaskOf(const gpussl_message& message) {
  if (message.operation == GPUSSL_RSA_DECRYPT) return Codec::Task::kDecrypt;
  return message.operation == GPUSSL_SIGN ? Codec::Task::kSignDigest : Codec::Task::kSignMessage;
}

std::optional<size_t> SaltOf(const gpussl_message& message) {
  if (message.salt_length == 0) return std::nullopt;
  return message.salt_length == GPUSSL_NO_SALT ? 0 : message.salt_length;
}

Codec::Wish WishOf(const gpussl_message& message) {
  return {.task = TaskOf(message),
          .padding = *PaddingOf(message),
          .hash = HashNumbered(message.digest),
          .salt_bytes = SaltOf(message),
          .tls_version = message.tls_version,
          .is_raw = message.encoding == GPUSSL_ENCODING_RAW,
          .input_bytes = message.input_length};
}

}  // namespace

KeyMessage::KeyMessage(Progress& message)
    : message_(message), codec_(message.key().codec()), wish_(WishOf(message.message())) {}

bool KeyMessage::Encode(std::span<uint8_t> encoded, MdCtxPtr* spare_hash) const {
  const Submission& submission = message_.submission();
  Codec::Wish wish = wish_;
  wish.spare_hash = spare_hash;
  if (submission.places.input != bulk::Memory::kDevice) {
    return codec_.Encode(wish, {message_.input(), wish_.input_bytes}, encoded);
  }
  WipedBytes input(wish_.input_bytes);
  submission.buffers.Copy(input.data(), message_.input(), input.size());
  return codec_.Encode(wish, input, encoded);
}

void KeyMessage::Finish(std::span<uint8_t> answer, std::span<uint8_t> spare) const {
  const Submission& submission = message_.submission();
  std::span<uint8_t> output = answer;
  Codec::Decoded decoded = {answer.size()};
  if (!codec_.traits().keeps_answers) {
    output = spare.first(codec_.OutputBytes(wish_));
    std::ranges::fill(output, 0);
    decoded = codec_.Decode(wish_, answer, output);
  }
  message_.Fail(GPUSSL_DEVICE_ERROR);  // A copy that fails may have spoilt an input in place.
  submission.Copy(message_.output(), output.data(), output.size(), submission.places.output);
  // Whether padding was good is secret until the caller looks.
  const uint32_t status = simt::SelectIfEqual(decoded.valid, 0, GPUSSL_BAD_PADDING, GPUSSL_OK);
  message_.Finish({.length = decoded.length, .status = static_cast<gpussl_status>(status)});
}

const char* WhyNotWithKey(const gpussl_message& message, const EngineKey* key) {
  if (message.digest > GPUSSL_DIGEST_SHA512) return "the digest is unknown";
  if (message.encoding > GPUSSL_ENCODING_RAW) return "the encoding is unknown";
  if (!PaddingOf(message)) return "that padding is not for a private key";
  return key->codec().WhyNot(WishOf(message));
}

uint64_t OutputSizeWithKey(const gpussl_message& message, const EngineKey* key) {
  return key->codec().OutputBytes(WishOf(message));
}

bool FinishWithTwin(Progress& message, CipherContext& /*cipher*/) {
  const EngineKey& key = message.key();
  const KeyMessage coded(message);
  const size_t answer_room = key.scheme().longest_output;
  const size_t output_room = key.codec().traits().signature_bytes;
  WipedBytes memory(coded.encoded_bytes() + answer_room + output_room);
  const std::span<uint8_t> encoded = std::span(memory).first(coded.encoded_bytes());
  const std::span<uint8_t> answer = std::span(memory).subspan(encoded.size(), answer_room);

  PrivateKey::Result result = {Outcome::kBadInput};
  if (coded.Encode(encoded)) result = key.twin().Run(coded.RequestFor(encoded), answer);
  if (result.outcome != Outcome::kDone) {
    message.Fail(result.outcome == Outcome::kFailedCheck ? GPUSSL_BAD_KEY : GPUSSL_BAD_INPUT);
    return false;
  }
  coded.Finish(answer.first(result.size), std::span(memory).last(output_room));
  return true;
}

}  // namespace gpussl::payloads
