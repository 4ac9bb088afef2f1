// libFuzzer's entry to each of gpussl's own parsers. The first byte of an input chooses one.
#include <fuzzer/FuzzedDataProvider.h>
#include <openssl/err.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "batching/calls/executors/endpoint.h"
#include "batching/commands/cli/editor.h"
#include "batching/common/system/files.h"
#include "batching/common/system/private_context.h"
#include "batching/common/tuning/tuning_file.h"
#include "batching/fleet/authority.h"
#include "batching/fleet/grpc/wire.h"
#include "batching/keys/reference.h"
#include "batching/keys/stored_key.h"
#include "batching/payloads/queue.h"
#include "batching/payloads/refusal.h"
#include "batching/payloads/validation.h"
#include "batching/schemes/private_key.h"
#include "provider/settings.h"

namespace gpussl::test {
namespace {

void Expect(bool holds) {
  if (!holds) std::abort();
}

// Mutated returns a good text, with a part replaced.
std::string Mutated(std::string text, FuzzedDataProvider& data) {
  const auto at = data.ConsumeIntegralInRange<size_t>(0, text.size());
  const std::string part = data.ConsumeRandomLengthString();
  return text.replace(at, data.ConsumeBool() ? data.ConsumeIntegral<uint8_t>() : part.size(), part);
}

void FuzzSettings(FuzzedDataProvider& data) {
  const auto source = [&](const std::string& /*name*/) { return data.ConsumeRandomLengthString(); };
  FormatSettings(ReadSettings(source, source));
}

// The input replaces a part of a good file.
void FuzzTuning(FuzzedDataProvider& data) try {
  std::string text = FormatTuning({"A CPU", "A GPU"});
  const auto at = data.ConsumeIntegralInRange<size_t>(0, text.size());
  const auto length = data.ConsumeIntegral<uint8_t>();
  const TuningFile file =
      ParseTuning(text.replace(at, length, data.ConsumeRemainingBytesAsString()));
  Expect(ParseTuning(FormatTuning(file)) == file);
} catch (const std::invalid_argument&) {
  // A refusal is a good answer.
}

void FuzzEditor(FuzzedDataProvider& data) try {
  const std::string text = data.ConsumeRemainingBytesAsString();
  if (text.find("inc") != std::string::npos) return;  // .include would read this host's files.
  if (const auto enabled = cli::WithGpusslBlock(text, "/a \"path\"/gpussl.so")) {
    const auto with_node = cli::WithGpusslBlock(*enabled, "gpussl.so", cli::kNodeRoot);
    const std::string original =
        cli::GpusslBlockIn(text).empty() ? text : cli::WithoutGpusslBlock(text).value_or("");
    Expect(cli::WithoutGpusslBlock(with_node.value_or(*enabled)) == original);
  }
  cli::WithoutGpusslBlock(text);
} catch (const std::invalid_argument&) {
  // Likewise.
}

// Whatever is accepted writes each byte of its buffer at most once, and none outside it.
void FuzzDescriptors(FuzzedDataProvider& data) try {
  static auto& keys = *new payloads::Keys;
  static Counters counters;
  static auto& queue = *new payloads::Queue(1, counters);
  static uint8_t input[1000], output[1000],
      key_bytes[100];  // NOLINT(readability-isolate-declaration)
  const auto number = [&] {
    return data.ConsumeBool() ? data.ConsumeIntegral<uint64_t>()
                              : data.ConsumeIntegralInRange(0, 1100);
  };
  std::vector<gpussl_message> messages(data.ConsumeIntegralInRange(0, 6));
  for (gpussl_message& message : messages) {
    message = {number(), number(), number()};
    for (uint32_t* field : {&message.key_offset, &message.key_length, &message.mac_key_offset,
                            &message.mac_key_length}) {
      *field = static_cast<uint32_t>(number());
    }
    message.tls_version = 0x0303;
    message.operation = data.ConsumeIntegral<uint8_t>();
    message.padding = data.ConsumeIntegral<uint8_t>();
  }
  std::vector<gpussl_result> results(messages.size());
  payloads::CheckPayload(
      {data.ConsumeBool() ? input : output, sizeof(input), output, sizeof(output), key_bytes,
       sizeof(key_bytes), messages.data(), results.data(), messages.size()},
      keys, {}, queue);
  std::vector<int> writes(sizeof(output));
  for (const gpussl_message& message : messages) {
    Expect(message.input_length <= sizeof(input) &&
           message.input_offset <= sizeof(input) - message.input_length);
    for (uint64_t i = 0; i < payloads::CheckAlone(message, keys); ++i) {
      Expect(++writes.at(message.output_offset + i) == 1);
    }
  }
} catch (const payloads::Refusal&) {
  // Likewise.
}

// The input replaces a part of a good reference, in DER or in PEM. What is accepted must survive
// being written and read again.
void FuzzReference(FuzzedDataProvider& data) try {
  static const Reference good =
      ReferenceTo("www", PkeyPtr(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")).get());
  const std::string forms[] = {
      ReferenceInDer(good), ReferenceInPem(good),
      "-----BEGIN GPUSSL KEY REFERENCE-----\n"
      "MF8CAQEMBnNhbXBsZQwDUlNBAkEA7i9rb62kDBwH87WekKW0ZdPTam74v7rGcQH7\n"
      "XIEYz4dnRs/HOfWyDjs3fKc+c82Avbl5u7RDYiFrqDiuJmJZlwIDAQABAgECAgIB\nAA==\n"
      "-----END GPUSSL KEY REFERENCE-----\n"};
  const std::string text = Mutated(data.PickValueInArray(forms), data);
  const std::optional<Reference> parsed = FindReference(text);
  if (!parsed) return;
  Expect(parsed->tag().name() == parsed->name && parsed->name.find('/') == std::string::npos);
  Expect(SchemeOf(*parsed).longest_output <= kLongestOutput);
  Expect(FindReference(ReferenceInPem(*parsed)) == parsed);
} catch (const std::invalid_argument&) {
  ERR_clear_error();
}

// The input replaces a part of a good file of either version, or of the PKCS#8 in one. What is
// accepted must survive being written and read again, and no limit on the key may go unnoticed.
void FuzzStoredKey(FuzzedDataProvider& data) try {
  static const auto pkcs8 =
      std::make_shared<const WipedBytes>(Pkcs8Of(GenerateKey(*SchemeNamed("p256")).get()));
  const auto text_of = [](const WipedBytes& bytes) {
    return std::string(bytes.begin(), bytes.end());
  };
  const auto bytes_of = [](const std::string& text) {
    return std::span(reinterpret_cast<const uint8_t*>(text.data()), text.size());
  };
  const std::string forms[] = {
      text_of(*pkcs8),
      text_of(FormatStoredKey(
          {{{0, 33}, {"app@web*"}, true}, {pkcs8, {"chain"}}, {{pkcs8, {"a", "b"}, 1790000000}}})),
      "gpussl held key 1\nallow 0 33\n-----BEGIN PRIVATE KEY-----\n"
      "MA8CAQAwBgYCKgMFAAQCMAA=\n-----END PRIVATE KEY-----\n"};  // PKCS#8 around nothing.
  const auto form = data.ConsumeIntegralInRange<size_t>(0, std::size(forms) - 1);
  const std::string text = Mutated(forms[form], data);
  if (form == 0) {
    std::ignore = FingerprintOf(OpenPrivateKey(bytes_of(text))->PublicInfo());
    return;
  }
  const StoredKey key = ParseStoredKey(bytes_of(text));
  Expect(key.terms.sign_only || text.find("\nsign-only\n") == std::string::npos);
  const std::string written = text_of(FormatStoredKey(key));
  try {
    const StoredKey again = ParseStoredKey(bytes_of(written));
    Expect(again.terms == key.terms && text_of(FormatStoredKey(again)) == written);
  } catch (const std::invalid_argument&) {
    Expect(false);
  }
} catch (const std::invalid_argument&) {
  // A refusal is a good answer.
}

std::string NewIdentity() {
  std::string folder = std::filesystem::temp_directory_path() / "gpussl-XXXXXX";
  Expect(mkdtemp(folder.data()) != nullptr);
  fleet::Authority::Found(folder, {"gpu1"}, 1);
  const fleet::Authority authority(folder);
  for (const char* const name : {"web2", "web1"}) authority.Invite(name, folder + "/host.pem", 1);
  authority.Revoke({"web2"});
  std::string text = ReadFile(folder + "/host.pem", 9999) + ReadFile(folder + "/revoked.pem", 9999);
  std::filesystem::remove_all(folder);
  return text;
}

// No change to a host's certificates makes it another host.
void FuzzIdentity(FuzzedDataProvider& data) try {
  static const std::string file = NewIdentity();
  static const fleet::Identity good(file);
  const fleet::Judgement judgement =
      data.ConsumeBool() ? good.Judge(Mutated(good.credentials().chain, data), fleet::Role::kRelay)
                         : fleet::Identity(Mutated(file, data)).JudgeOwn(fleet::Role::kRelay);
  Expect(!judgement.problem.empty() || judgement.name == "web1");
} catch (const std::invalid_argument&) {
  // A refusal is a good answer.
}

// What a gateway or a relay accepts is within its limits, and survives being sent on.
void FuzzWire([[maybe_unused]] FuzzedDataProvider& data) {
#ifdef GPUSSL_HAS_PROTOBUF
  using namespace fleet;  // NOLINT(google-build-using-namespace)
  if (data.ConsumeBool()) {
    const auto requests = ParseRequests(
        Mutated(FormatRequests(
                    {{{"app", "www", "print"}}, {{1, 0, Action::kDecrypt, 2, "in", 3}}, true, 4}),
                data));
    if (!requests) return;
    for (const WireRequest& each : requests->requests) Expect(each.key < requests->keys.size());
    Expect(ParseRequests(FormatRequests(Requests(*requests))) == requests);
    return;
  }
  Answers good = {.pong = true, .problem = "none"};
  good.answers.push_back({1, RemoteResult::kDone, "out", "cause", 2,
                          std::make_unique<KeyPage>(KeyPage{{{"www", "public", {"a", "b"}}}})});
  std::optional<Answers> answers = ParseAnswers(Mutated(FormatAnswers(std::move(good)), data));
  if (!answers) return;
  for (const WireAnswer& each : answers->answers) {
    Expect(static_cast<size_t>(each.result) < kRemoteResults.size());
    try {
      if (each.page) std::ignore = ParseKeyPage(FormatKeyPage(*each.page));
    } catch (const std::invalid_argument&) {
      // The relay's client refuses the page.
    }
  }
  const size_t count = answers->answers.size();
  Expect(ParseAnswers(FormatAnswers(std::move(*answers))).value().answers.size() == count);
#endif
}

class NoDevice final : public RsaDevice {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  void StoreKey(uint32_t /*index*/, const rsa::KeyImage& /*image*/) override {}
  void WipeKey(uint32_t /*index*/) override {}
  [[nodiscard]] std::span<rsa::Task> tasks(int /*stream*/) override { return {}; }
  void Start(int /*stream*/, const rsa::Launch& /*launch*/) override {}
  void CheckHealth(int /*stream*/) override {}

 private:
  DeviceInfo info_;
};

// Answer does with a request what a launcher would.
void Answer(Endpoint& endpoint, const Pending& request, SigningKernel& kernel) {
  bulk::KeyMaterial key = {};
  std::vector<uint8_t> bytes;
  if (request.scheme != nullptr) {
    Expect(request.length <= request.scheme->longest_input);
    bytes.resize(request.length);
    endpoint.ReadInput(request, bytes);
    kernel.Release(request.key);
  } else if (request.bulk) {
    const bulk::Task task = endpoint.ReadBulk(request, key);
    bytes.assign(task.input, task.input + task.length);
  }
  endpoint.WriteAnswer(request, Outcome::kDone, 1, bytes);
}

// Whatever a client writes, its keys go with it.
void FuzzChannel(FuzzedDataProvider& data) {
  static Device device = {nullptr, std::make_unique<NoDevice>()};
  static const SigningKernels kernels = KernelsOf(device, {});
  const auto endpoint = std::make_shared<Endpoint>(std::make_shared<Session>());
  Channel& channel = *endpoint->session().channel();
  // This key loads, until it is overwritten.
  constexpr rsa::PrivateKey kKey = {3, {2, 3}, {15}, {{3}, {5}}};
  try {
    for (uint32_t entry = 0; data.remaining_bytes() != 0; ++entry) {
      channel.ring[entry] = data.ConsumeIntegral<uint32_t>();
      Slot& slot = channel.slots[IndexOf(channel.ring[entry]) % kChannelSlots];
      std::memcpy(slot.bytes, &kKey, sizeof(kKey));
      data.ConsumeData(slot.bytes, data.ConsumeIntegral<uint8_t>());
      slot.key = data.ConsumeIntegral<uint32_t>();
      slot.variant = data.ConsumeIntegral<uint8_t>();
      slot.length = data.ConsumeBool() ? sizeof(kKey) : data.ConsumeIntegral<uint32_t>();
      slot.state = kWaiting;
      if (Pending request; endpoint->Step(kernels, Time(), request).has_request) {
        Answer(*endpoint, request, *kernels[0]);
      }
    }
  } catch (const ProtocolError&) {
    // This ends the client.
  }
  endpoint->End(kernels);
  while (kernels[0]->WipeOneUnused()) {
  }
  Expect(kernels[0]->key_count() == 0);
}

}  // namespace
}  // namespace gpussl::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer looks for this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace gpussl::test;  // NOLINT(google-build-using-namespace)
  constexpr void (*kTargets[])(FuzzedDataProvider&) = {FuzzSettings,    FuzzTuning,   FuzzEditor,
                                                       FuzzDescriptors, FuzzChannel,  FuzzReference,
                                                       FuzzStoredKey,   FuzzIdentity, FuzzWire};
  if (size == 0) return 0;
  FuzzedDataProvider data(bytes + 1, size - 1);
  kTargets[bytes[0] % std::size(kTargets)](data);
  return 0;
}
