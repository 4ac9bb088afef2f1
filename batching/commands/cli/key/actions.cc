// gpussl key: the keys that only the daemon holds.
#include "batching/commands/cli/key/actions.h"

#include <openssl/crypto.h>
#include <sys/prctl.h>

#include <utility>

namespace gpussl::cli {

int ManageKeys(Arguments arguments) {
  constexpr std::pair<std::string_view, int (*)(Arguments)> kActions[] = {
      {"add", AddKeys},
      {"generate", GenerateKeys},
      {"allow", AllowUsers},
      {"deny", DenyUsers},
      {"reference", WriteReferences},
      {"certify", CertifyKeys},
      {"export", ExportKey},
      {"list", ListKeys},
      {"remove", RemoveKeys}};
  // The host's configuration may load gpussl, which would take a reference for a key.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  prctl(PR_SET_DUMPABLE, 0);  // Keys stay out of core dumps.
  for (const auto& [name, run] : kActions) {
    if (arguments.size() > 1 && name == arguments[1]) return run(arguments.subspan(1));
  }
  throw UsageError("say add, generate, allow, deny, reference, certify, export, list or remove");
}

}  // namespace gpussl::cli
