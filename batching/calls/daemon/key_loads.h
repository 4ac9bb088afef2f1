// Answers a client that asks for a held key.
#pragma once

#include <optional>
#include <span>

#include "batching/calls/executors/session.h"
#include "batching/keys/grant.h"
#include "batching/keys/keyring.h"

namespace gpussl {

// LoadHeldKey does what SessionMessage::Kind::kLoadHeldKey says, with the slot at `index`. `proofs`
// are as Decide takes them. It throws ProtocolError.
void LoadHeldKey(Session& session, uint32_t index, Keyring& keyring,
                 const std::shared_ptr<Ledger>& ledger, const KeyUser& user,
                 std::optional<std::span<const Descriptor>> proofs);

}  // namespace gpussl
