// How the batch API's insides say no.
#pragma once

#include <gpussl/gpussl.h>

#include <stdexcept>
#include <string>

namespace gpussl::payloads {

class Refusal : public std::runtime_error {
 public:
  explicit Refusal(const std::string& why) : runtime_error(why) {}
  Refusal(gpussl_status kind, const std::string& why) : runtime_error(why), status(kind) {}
  Refusal(size_t message, const std::string& why)
      : runtime_error("descriptor " + std::to_string(message) + ": " + why),
        status(GPUSSL_BAD_DESCRIPTOR),
        index(message) {}

  gpussl_status status = GPUSSL_BAD_ARGUMENT;
  size_t index = 0;
};

}  // namespace gpussl::payloads
