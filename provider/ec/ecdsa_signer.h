// The caller's part of an ECDSA signature.
#pragma once

#include "provider/wrapped/signer.h"

namespace gpussl {

[[nodiscard]] std::unique_ptr<Signer> NewEcdsaSigner(const WrappedKey& key);

}  // namespace gpussl
