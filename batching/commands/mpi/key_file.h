// Private keys, as people keep them.
#pragma once

#include <optional>
#include <string>

#include "batching/common/system/ossl_ptr.h"

namespace gpussl::mpi {

// ReadKey takes PEM, which may hold certificates too, DER or PKCS#12. `pass` is file:PATH or
// env:NAME. It throws with the cause, and never prompts.
PkeyPtr ReadKey(const std::string& path, const std::optional<std::string>& pass);

}  // namespace gpussl::mpi
