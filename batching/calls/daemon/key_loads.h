// Answers a client that asks for a held key, or for a list of them.
#pragma once

#include <optional>
#include <span>

#include "batching/calls/daemon/remote_executor.h"
#include "batching/calls/executors/session.h"
#include "batching/keys/catalog.h"
#include "batching/keys/grant.h"
#include "batching/keys/keyring.h"

namespace gpussl {

// LoadHeldKey does what SessionMessage::Kind::kLoadHeldKey says, with the slot at `index`. `proofs`
// are as Decide takes them. `remote` may be null. It throws ProtocolError.
void LoadHeldKey(Session& session, uint32_t index, Keyring& keyring,
                 const std::shared_ptr<Ledger>& ledger, RemoteExecutor* remote, const KeyUser& user,
                 std::optional<std::span<const Descriptor>> proofs);

// ListHeldKeys does the same for kListHeldKeys or, with `proofs`, for kListProvedKey.
void ListHeldKeys(Session& session, uint32_t index, Catalog& catalog, const KeyUser& user,
                  std::optional<std::span<const Descriptor>> proofs);
// ListRemoteKeys does so for kListRemoteKeys.
void ListRemoteKeys(Session& session, uint32_t index, RemoteExecutor& remote, const KeyUser& user);

}  // namespace gpussl
