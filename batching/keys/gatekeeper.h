// Decides who gets a Grant.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batching/keys/catalog.h"
#include "batching/keys/grant.h"
#include "batching/keys/keyring.h"

namespace gpussl {

struct Decision {
  Outcome outcome;                     // kDone, kRefused, kProofWanted, kKeyInvalid or kNotHeld.
  std::shared_ptr<const Grant> grant;  // These three are for kDone.
  std::optional<CpuReason> why_cpu_only;
  size_t scheme = 0;
  std::string cause;  // For kKeyInvalid.
};

// Decide grants a key to the users whom its file names, and to root where root could read that file
// anyway. Root in a container cannot, and nor can a process that has dropped root. `proofs` are the
// files that the user has opened to show it, and are absent until it has been asked for them. A
// user of another host, root too, has only what the file names.
//
// A user who is refused is not told why, or whether there is such a key. The log is.
[[nodiscard]] Decision Decide(Keyring& keyring, const std::shared_ptr<Ledger>& ledger,
                              const KeyTag& tag, const KeyUser& user,
                              std::optional<std::span<const Descriptor>> proofs);

// ListKeys returns the next keys after that name among those whose files name the user.
[[nodiscard]] KeyPage ListKeys(Catalog& catalog, const KeyUser& user, std::string_view after);
// ListProvedKey is for root, and lists the key of that name if one of `proofs` is its file. It
// returns nothing if root should open the file again.
[[nodiscard]] std::optional<KeyPage> ListProvedKey(Catalog& catalog, const KeyUser& user,
                                                   std::string_view name,
                                                   std::span<const Descriptor> proofs);

}  // namespace gpussl
