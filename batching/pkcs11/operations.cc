#include "batching/pkcs11/operations.h"

#include <openssl/core_names.h>
#include <openssl/rsa.h>

#include <array>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/private_context.h"

namespace gpussl::pkcs11 {
namespace {

using Padding = Codec::Padding;
using Task = Codec::Task;

// A message this short is hashed in one piece, which costs less than a context of EVP's.
constexpr size_t kLongestKept = 4 << 10;

void RequireOfOpenSsl(bool has_worked) { Require(has_worked, CKR_FUNCTION_FAILED); }

// With no padding, RSA's input is a number that may be shorter than the modulus.
WipedBytes Widened(Bytes number, size_t bytes) {
  Require(number.size() <= bytes, CKR_DATA_LEN_RANGE);
  WipedBytes block(bytes);
  std::ranges::copy_backward(number, block.end());
  return block;
}

}  // namespace

void Digesting::Run(Bytes message, Output<uint8_t>& digest) const {
  Require(!parts_, CKR_OPERATION_ACTIVE);
  if (digest.Reserve(hash_.size)) hash_.of({message}, digest.room().data());
}

void Digesting::Update(Bytes part) {
  if (!parts_) {
    const ErrorsHidden hidden;
    const MdPtr method(EVP_MD_fetch(PrivateContext(), hash_.name, nullptr));
    parts_.reset(EVP_MD_CTX_new());
    RequireOfOpenSsl(method && parts_ &&
                     EVP_DigestInit_ex2(parts_.get(), method.get(), nullptr) == 1);
  }
  RequireOfOpenSsl(EVP_DigestUpdate(parts_.get(), part.data(), part.size()) == 1);
}

void Digesting::Finish(Output<uint8_t>& digest) {
  if (!parts_) return Run({}, digest);
  if (!digest.Reserve(hash_.size)) return;
  RequireOfOpenSsl(EVP_DigestFinal_ex(parts_.get(), digest.room().data(), nullptr) == 1);
}

Signing::Signing(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism)
    : key_(std::move(key)), method_(MethodOf(mechanism, CKF_SIGN, *key_)) {
  if (method_.context.empty()) return;
  if (key_->scheme().input == InputKind::kMu) {
    StartStream();
  } else {
    kept_ = method_.context;  // Ed25519's goes before its message.
  }
}

bool Signing::Reserve(Output<uint8_t>& signature) const {
  return signature.Reserve(key_->codec().OutputBytes(method_.wish));
}

void Signing::Run(Bytes input, Output<uint8_t>& signature) {
  Require(!has_parts_, CKR_OPERATION_ACTIVE);
  if (!Reserve(signature)) return;
  if (method_.context.empty()) return SignWhole(input, method_.wish.task, signature.room());
  Update(input);
  Finish(signature);
}

bool Signing::CanStream() const {
  return method_.wish.task == Task::kSignMessage && key_->scheme().input != InputKind::kMessage;
}

void Signing::Update(Bytes part) {
  has_parts_ = true;
  if (!digest_ && !mu_) {
    const size_t most = CanStream() ? kLongestKept : key_->scheme().longest_input;
    if (part.size() <= most - kept_.size()) {
      kept_.insert(kept_.end(), part.begin(), part.end());
      return;
    }
    Require(CanStream(), CKR_DATA_LEN_RANGE);
    StartStream();
    Stream(kept_);
  }
  Stream(part);
}

void Signing::StartStream() {
  if (key_->scheme().input == InputKind::kMu) {
    mu_.emplace(BytesIn(key_->parts().key)).AddContext(method_.context);
  } else {
    digest_.emplace(*method_.wish.hash);
  }
}

void Signing::Stream(Bytes part) { mu_ ? mu_->Add(part) : digest_->Update(part); }

void Signing::Finish(Output<uint8_t>& signature) {
  if (!Reserve(signature)) return;
  if (mu_) return Send(method_.wish, mu_->Finish(), signature.room());
  if (!digest_) return SignWhole(kept_, method_.wish.task, signature.room());
  std::array<uint8_t, kLongestHash> room = {};
  CK_ULONG length = room.size();
  Output digest(room.data(), &length);
  digest_->Finish(digest);
  SignWhole(digest.room(), Task::kSignDigest, signature.room());
}

void Signing::SignWhole(Bytes input, Task task, std::span<uint8_t> signature) const {
  const Codec& codec = key_->codec();
  const bool is_bare = codec.traits().pads && method_.wish.padding == Padding::kNone;
  const WipedBytes block = is_bare ? Widened(input, signature.size()) : WipedBytes(0);
  if (is_bare) input = block;

  Codec::Wish wish = method_.WishFor(input.size());
  wish.task = task;
  Require(codec.WhyNot(wish) == nullptr, CKR_DATA_LEN_RANGE);
  WipedBytes encoded(codec.EncodedBytes(wish));
  Require(codec.Encode(wish, input, encoded), CKR_DATA_INVALID);
  Send(wish, encoded, signature);
}

void Signing::Send(const Codec::Wish& wish, Bytes encoded, std::span<uint8_t> signature) const {
  Request request = key_->codec().RequestFor(wish, encoded);
  request.variant = method_.variant;
  Require(key_->Run(wish, request, signature).length == signature.size(), CKR_DEVICE_ERROR);
}

Decryption::Decryption(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism)
    : key_(std::move(key)), method_(MethodOf(mechanism, CKF_DECRYPT, *key_)) {
  Require(key_->decrypts(), CKR_KEY_FUNCTION_NOT_PERMITTED);
}

// Secret: the message. Its length, and whether OAEP's padding was right, go to the caller.
void Decryption::Run(Bytes ciphertext, Output<uint8_t>& plaintext) const {
  const Codec& codec = key_->codec();
  const Codec::Wish wish = method_.WishFor(ciphertext.size());
  Require(codec.WhyNot(wish) == nullptr && ciphertext.size() == codec.EncodedBytes(wish),
          CKR_ENCRYPTED_DATA_LEN_RANGE);
  if (plaintext.is_question()) {
    std::ignore = plaintext.Reserve(codec.OutputBytes(wish));
    return;
  }
  std::vector<uint8_t> block(codec.EncodedBytes(wish));
  Require(codec.Encode(wish, ciphertext, block), CKR_ENCRYPTED_DATA_INVALID);
  WipedBytes message(codec.OutputBytes(wish));
  const Codec::Decoded decoded = key_->Run(wish, codec.RequestFor(wish, block), message);
  Require(decoded.valid != 0, CKR_ENCRYPTED_DATA_INVALID);
  plaintext.Put(Bytes(message).first(decoded.length));
}

Encryption::Encryption(std::shared_ptr<const TokenKey> key, const CK_MECHANISM& mechanism)
    : key_(std::move(key)), method_(MethodOf(mechanism, CKF_ENCRYPT, *key_)) {}

PkeyCtxPtr Encryption::NewContext() const {
  const Codec::Wish& wish = method_.wish;
  int padding = wish.padding == Padding::kOaep    ? RSA_PKCS1_OAEP_PADDING
                : wish.padding == Padding::kPkcs1 ? RSA_PKCS1_PADDING
                                                  : RSA_NO_PADDING;
  std::vector<OSSL_PARAM> parameters = {
      OSSL_PARAM_construct_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &padding)};
  const auto add_hash = [&parameters](const char* name, const Hash* hash) {
    if (hash == nullptr) return;
    parameters.push_back(OSSL_PARAM_construct_utf8_string(name, const_cast<char*>(hash->name), 0));
  };
  add_hash(OSSL_ASYM_CIPHER_PARAM_OAEP_DIGEST, wish.hash);
  add_hash(OSSL_ASYM_CIPHER_PARAM_MGF1_DIGEST, wish.mask_hash);
  if (const Bytes label = method_.context; !label.empty()) {
    parameters.push_back(OSSL_PARAM_construct_octet_string(
        OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, const_cast<uint8_t*>(label.data()), label.size()));
  }
  parameters.push_back(OSSL_PARAM_construct_end());

  const PkeyPtr half = PublicKeyOf(key_->reference(), PrivateContext());
  PkeyCtxPtr context(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), half.get(), nullptr));
  RequireOfOpenSsl(context && EVP_PKEY_encrypt_init_ex(context.get(), parameters.data()) == 1);
  return context;
}

void Encryption::Run(Bytes plaintext, Output<uint8_t>& ciphertext) const {
  const Codec::Wish& wish = method_.wish;
  size_t size = key_->codec().OutputBytes(wish);
  const size_t padding_bytes = wish.padding == Padding::kOaep    ? 2 * wish.hash->size + 2
                               : wish.padding == Padding::kPkcs1 ? RSA_PKCS1_PADDING_SIZE
                                                                 : 0;
  Require(plaintext.size() <= size - padding_bytes, CKR_DATA_LEN_RANGE);
  if (!ciphertext.Reserve(size)) return;

  // OpenSSL takes no null pointer, even for an empty message.
  const WipedBytes block = Widened(plaintext, size);
  const Bytes input = Bytes(block).last(padding_bytes == 0 ? size : plaintext.size());
  const ErrorsHidden hidden;
  Require(EVP_PKEY_encrypt(NewContext().get(), ciphertext.room().data(), &size, input.data(),
                           input.size()) == 1,
          CKR_DATA_INVALID);
}

}  // namespace gpussl::pkcs11
