// Keeps OpenSSL's queue of errors as the program left it.
#pragma once

#include <openssl/err.h>

namespace gpussl {

// Whatever gpussl asks of OpenSSL on its own account must leave no error: some calls raise one and
// still succeed, and SSL_get_error would take that for a failure.
class ErrorsHidden {
 public:
  ErrorsHidden() { ERR_set_mark(); }
  ErrorsHidden(const ErrorsHidden&) = delete;
  ErrorsHidden& operator=(const ErrorsHidden&) = delete;
  ~ErrorsHidden() { ERR_pop_to_mark(); }
};

}  // namespace gpussl
