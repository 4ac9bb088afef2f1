// legacy_api = on: RSA_sign, RSA_private_decrypt and their kin reach gpussl too.
#pragma once

#include "provider/routing.h"

namespace gpussl {

// ServeLegacyApi changes OpenSSL's own RSA_METHOD, for good and for the whole process. It returns
// false if the process may not write there. Keys that exist already, and those of other
// library contexts, stay on the CPU.
//
// A new default method would make every key foreign, which breaks copying a key, checking it, and
// RSA key exchange.
[[nodiscard]] bool ServeLegacyApi(Routing& routing);

}  // namespace gpussl
