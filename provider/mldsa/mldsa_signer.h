// The caller's part of an ML-DSA signature.
#pragma once

#include "provider/wrapped/signer.h"

namespace gpussl {

[[nodiscard]] std::unique_ptr<Signer> NewMldsaSigner(const WrappedKey& key);

}  // namespace gpussl
