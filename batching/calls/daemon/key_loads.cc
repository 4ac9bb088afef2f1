#include "batching/calls/daemon/key_loads.h"

#include "batching/calls/channel/messages.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/text.h"
#include "batching/keys/gatekeeper.h"

namespace gpussl {
namespace {

void Answer(Session& session, uint32_t index, Outcome outcome, std::string_view output = {}) {
  session.WriteAnswer(index, outcome, BytesIn(output));
  std::atomic<uint32_t>& state = session.channel()->slots[index].state;
  state = kReturned;
  FutexWakeAll(state, Sharing::kOtherProcesses);
}

void AnswerLoaded(Session& session, uint32_t index, const LoadedKey& key) {
  Answer(session, index, Outcome::kDone, {reinterpret_cast<const char*>(&key), sizeof(key)});
}

}  // namespace

void LoadHeldKey(Session& session, uint32_t index, Keyring& keyring,
                 const std::shared_ptr<Ledger>& ledger, RemoteExecutor* remote, const KeyUser& user,
                 std::optional<std::span<const Descriptor>> proofs) {
  Slot& slot = session.TakeSlot(index);
  const KeyTag tag = slot.held_key;
  const uint32_t handle = slot.key;
  if (handle >= kChannelKeys) throw ProtocolError("it chose a key handle past the limit");

  // A key that this host has goes by this host's terms first, wherever it is then used.
  if (remote != nullptr && IsKeyName(tag.name()) && !MayBeAnyone(user.uid) &&
      !keyring.Find(tag).key) {
    remote->Bind(session, handle, tag, user, nullptr);
    return AnswerLoaded(session, index, {.where = Whereabouts::kRemote});
  }
  const Decision decision = Decide(keyring, ledger, tag, user, proofs);
  // Another thread of the client's may be using a grant that it has just got for this handle.
  if (decision.grant) {
    session.SetGrant(handle, decision.grant);
    if (remote != nullptr) remote->Bind(session, handle, tag, user, decision.grant);
    LoadedKey loaded = {.where = remote != nullptr ? Whereabouts::kBoth : Whereabouts::kHere,
                        .scheme = static_cast<uint8_t>(decision.scheme)};
    if (decision.why_cpu_only) loaded.why_cpu_only = static_cast<uint8_t>(*decision.why_cpu_only);
    return AnswerLoaded(session, index, loaded);
  }
  std::string output = decision.cause;
  if (decision.outcome == Outcome::kProofWanted) {
    for (const std::string& path : keyring.PathsOf(tag.name())) output.append(path) += '\0';
  }
  Answer(session, index, decision.outcome, std::string_view(output).substr(0, kBufferBytes));
}

void ListHeldKeys(Session& session, uint32_t index, Catalog& catalog, const KeyUser& user,
                  std::optional<std::span<const Descriptor>> proofs) {
  // A page is short but for its last key, whose file has more bytes than its entry.
  static_assert(2 * kLargestStoredKey <= kLargeBufferBytes);
  const KeyTag tag = session.TakeSlot(index).held_key;
  std::optional<KeyPage> page;
  try {
    page = proofs ? ListProvedKey(catalog, user, tag.name(), *proofs)
                  : ListKeys(catalog, user, tag.name());
  } catch (const std::system_error&) {
    return Answer(session, index, Outcome::kBusy);
  }
  if (!page) return Answer(session, index, Outcome::kNotHeld);
  Answer(session, index, Outcome::kDone, FormatKeyPage(*page));
}

void ListRemoteKeys(Session& session, uint32_t index, RemoteExecutor& remote, const KeyUser& user) {
  std::ignore = session.TakeSlot(index);
  if (MayBeAnyone(user.uid)) return Answer(session, index, Outcome::kDone, FormatKeyPage({}));
  remote.List(session, index, user);
}

}  // namespace gpussl
