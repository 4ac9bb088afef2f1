// Whether gpussl's ECDSA is preferred to the default provider's, in one library context.
//
// A key file reaches the GPU only if it is. But OpenSSL then copies each public key before it
// verifies, which adds an eighth to the work of checking a P-256 certificate. So the preference
// begins only when the program loads a private key that would gain.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpussl {

struct Instance;

enum class KeyForm : uint8_t { kPkcs8, kSec1 };

// NotePrivateKey takes the first bytes of whatever DER the program is loading as a key.
void NotePrivateKey(Instance& instance, KeyForm form, std::string_view head);

// PassesSelfTest is the provider's self-test.
int PassesSelfTest(void* provider_context) noexcept;

}  // namespace gpussl
