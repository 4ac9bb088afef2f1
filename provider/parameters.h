// The provider's parameters: its identity, its counters and what is wrong with it.
#pragma once

#include <openssl/core.h>

namespace gpussl {

const OSSL_PARAM* GettableParameters(void* provider_context);
int GetParameters(void* provider_context, OSSL_PARAM request[]);

// This one is for a program that gpussl cannot serve. Its context is the reason, as text.
int GetParametersOfRefusal(void* reason, OSSL_PARAM request[]);

}  // namespace gpussl
