#include "batching/pkcs11/token_key.h"

#include "batching/common/system/der.h"
#include "cuda/base/wiped.h"

namespace gpussl::pkcs11 {

TokenKey::TokenKey(std::shared_ptr<DaemonAccess> daemon, const ListedKey& listed)
    : daemon_(std::move(daemon)),
      reference_{listed.name, listed.public_info},
      tag_(reference_.tag()),
      parts_(SplitPublicInfo(listed.public_info)),
      sign_only_(listed.sign_only),
      state_(UsualKind(SchemeOf(reference_)), /*is_held=*/true),
      codec_(scheme().codec(scheme(), *Der<X509_ALGOR, X509_ALGOR_it>(parts_.algorithm).get(),
                            BytesIn(parts_.key))) {}

Codec::Decoded TokenKey::Run(const Codec::Wish& wish, const Request& request,
                             std::span<uint8_t> output) const {
  WipedBytes answer(codec_->AnswerBytes(wish));
  Require(daemon_->Call(state_, tag_, request, answer) == answer.size(), CKR_DEVICE_ERROR);
  std::ranges::fill(output, 0);
  return codec_->Decode(wish, answer, output);
}

}  // namespace gpussl::pkcs11
