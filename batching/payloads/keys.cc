#include "batching/payloads/keys.h"

#include <algorithm>

#include "batching/calls/client/held_pipeline.h"
#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/public_info.h"
#include "batching/common/system/text.h"
#include "batching/payloads/refusal.h"

namespace gpussl::payloads {
namespace {

static_assert(GPUSSL_DIGEST_SHA512 - GPUSSL_DIGEST_SHA1 + 1 == kHashes, "both have one order");

gpussl_digest NumberOf(const Hash* hash) {
  if (hash == nullptr) return GPUSSL_DIGEST_NONE;
  return static_cast<gpussl_digest>(GPUSSL_DIGEST_SHA1 + (hash - Hashes().data()));
}

// The two parts of a SubjectPublicKeyInfo, as the table of schemes takes them.
class PublicKey {
 public:
  explicit PublicKey(std::string_view public_info) : parts_(SplitPublicInfo(public_info)) {
    const uint8_t* at = BytesIn(parts_.algorithm).data();
    algorithm_.reset(d2i_X509_ALGOR(nullptr, &at, std::ssize(parts_.algorithm)));
    if (!algorithm_) throw std::invalid_argument("it is damaged");
  }

  [[nodiscard]] const Scheme& scheme() const { return SchemeOf(*algorithm_, BytesIn(parts_.key)); }
  [[nodiscard]] std::unique_ptr<Codec> MakeCodec() const {
    const Scheme& row = scheme();
    return row.codec(row, *algorithm_, BytesIn(parts_.key));
  }

 private:
  const PublicParts parts_;
  OsslPtr<X509_ALGOR, X509_ALGOR_free> algorithm_;
};

}  // namespace

const Hash* HashNumbered(uint8_t digest) {
  return digest == GPUSSL_DIGEST_NONE ? nullptr : &Hashes()[digest - GPUSSL_DIGEST_SHA1];
}

std::string NoSuchKey(uint32_t handle) { return "there is no key " + std::to_string(handle); }

EngineKey::EngineKey(const KeyOrReference& given, const std::string& name) {
  const ErrorsHidden hidden;
  try {
    if (const auto* const reference = std::get_if<Reference>(&given)) {
      ReferTo(*reference);
    } else {
      Copy(std::get<PkeyPtr>(given).get());
    }
    codec_ = PublicKey(public_info_).MakeCodec();
  } catch (const std::invalid_argument& error) {
    throw Refusal(name + " cannot be used: " + error.what());
  }
}

void EngineKey::Copy(const EVP_PKEY* key) {
  twin_ = OpenPrivateKey(key);
  state_.emplace(twin_->kind());
  // The twin's public half leaves out what the key restricts its callers to.
  const std::span<const uint8_t> canonical = twin_->PublicInfo();
  public_info_ = scheme().other_oid != nullptr ? PublicInfoOf(key)
                                               : std::string(canonical.begin(), canonical.end());
}

void EngineKey::ReferTo(const Reference& reference) {
  public_info_ = reference.public_info;
  state_.emplace(UsualKind(PublicKey(public_info_).scheme()), /*is_held=*/true);
  holder_.tag = reference.tag();
}

void EngineKey::UseThrough(std::shared_ptr<HeldPipeline> daemon, Offload offload) {
  holder_.daemon = std::move(daemon);
  holder_.offload = offload;
  const std::string trouble = holder_.daemon->Load(*state_, holder_.tag);
  if (!trouble.empty()) throw Refusal(GPUSSL_DAEMON_ERROR, holder_.Explain(trouble));
}

EngineKey::~EngineKey() {
  try {
    if (holder_.daemon) holder_.daemon->Forget(*state_);
  } catch (const std::exception&) {
    // The daemon's handle then ends with the connection.
  }
  for (const OnDevice& copy : on_device_) {
    if (copy.index != OnDevice::kNotLoaded) copy.release(copy.index);
  }
}

Family EngineKey::family() const {
  if (state_->is_held()) return kHeldFamily;
  return scheme().has_kernel() ? kFirstKernelFamily + scheme().kernel_family : kCpuFamily;
}

gpussl_key_facts EngineKey::Facts() const {
  const Codec::Traits& has = codec_->traits();
  uint32_t traits = 0;
  if (has.signs_digests) traits |= GPUSSL_KEY_SIGNS_DIGESTS;
  if (has.pads) traits |= GPUSSL_KEY_PADS;
  if (has.is_pss_only) traits |= GPUSSL_KEY_PSS_ONLY;
  if (has.raw_bytes != 0) traits |= GPUSSL_KEY_HAS_ENCODINGS;
  if (state_->is_held()) traits |= GPUSSL_KEY_IS_HELD;
  return {.kind = kAlgorithmNames[scheme().algorithm].data(),  // NOLINT(*-data-usage): a literal.
          .public_key = BytesIn(public_info_).data(),
          .public_key_size = public_info_.size(),
          .longest_message = has.longest_message,
          .signature_size = static_cast<uint32_t>(has.signature_bytes),
          .raw_size = static_cast<uint32_t>(has.raw_bytes),
          .traits = traits,
          .only_digest = NumberOf(has.only_hash)};
}

uint32_t Keys::Add(std::shared_ptr<EngineKey> key) {
  constexpr uint32_t kSerials = UINT32_MAX / kFamilies;
  const std::lock_guard lock(mutex_);
  uint32_t handle = 0;
  do {
    last_serial_ = (last_serial_ + 1) % kSerials;
    handle = MakeHandle(last_serial_, key->family());
  } while (keys_.contains(handle));
  keys_.emplace(handle, std::move(key));
  has_had_any_ = true;
  return handle;
}

std::shared_ptr<EngineKey> Keys::At(uint32_t handle) {
  const std::lock_guard lock(mutex_);
  const auto found = keys_.find(handle);
  if (found == keys_.end()) throw Refusal(NoSuchKey(handle));
  return found->second;
}

void Keys::Forget(uint32_t handle) {
  std::unique_lock lock(mutex_);
  const auto entry = keys_.extract(handle);
  lock.unlock();
  if (!entry) throw Refusal(NoSuchKey(handle));
}

KeyMap Keys::For(std::span<const gpussl_message> messages) {
  const std::lock_guard lock(mutex_);
  // Copying a key's entry takes about as long as passing over so many descriptors.
  constexpr size_t kDescriptorsPerKey = 32;
  if (messages.size() >= kDescriptorsPerKey * keys_.size()) return keys_;
  KeyMap named;
  std::optional<uint32_t> last;
  size_t changes = 0;
  for (const gpussl_message& message : messages) {
    if (std::exchange(last, message.private_key) == message.private_key) continue;
    if (++changes > keys_.size() / 2 + 1) return keys_;
    const auto found = keys_.find(message.private_key);
    if (found != keys_.end()) named.insert(*found);
  }
  return named;
}

}  // namespace gpussl::payloads
