// The caller's part of an Ed25519 signature.
#pragma once

#include "provider/wrapped/signer.h"

namespace gpussl {

[[nodiscard]] std::unique_ptr<Signer> NewEddsaSigner(const WrappedKey& key);

}  // namespace gpussl
