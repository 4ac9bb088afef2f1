// The signer of each algorithm. Another curve or size needs nothing of the provider.
#include <stdexcept>

#include "provider/ec/ecdsa_signer.h"
#include "provider/ec/eddsa_signer.h"
#include "provider/mldsa/mldsa_signer.h"

namespace gpussl {

std::unique_ptr<Signer> NewSigner(const WrappedKey& key) {
  switch ((key.held ? key.held->scheme() : *key.own.SchemeWithKernel()).algorithm) {
    case kEcdsa:
      return NewEcdsaSigner(key);
    case kEddsa:
      return NewEddsaSigner(key);
    case kMldsa:
      return NewMldsaSigner(key);
    default:
      throw std::logic_error("this scheme has no signer");
  }
}

}  // namespace gpussl
