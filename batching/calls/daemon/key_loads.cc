#include "batching/calls/daemon/key_loads.h"

#include "batching/keys/gatekeeper.h"

namespace gpussl {

void LoadHeldKey(Session& session, uint32_t index, Keyring& keyring,
                 const std::shared_ptr<Ledger>& ledger, const KeyUser& user,
                 std::optional<std::span<const Descriptor>> proofs) {
  Slot& slot = session.TakeSlot(index);
  const KeyTag tag = slot.held_key;
  const uint32_t handle = slot.key;
  if (handle >= kChannelKeys) throw ProtocolError("it chose a key handle past the limit");

  const Decision decision = Decide(keyring, ledger, tag, user, proofs);
  // Another thread of the client's may be using a grant that it has just got for this handle.
  if (decision.grant) session.SetGrant(handle, decision.grant);
  std::string output = decision.cause;
  if (decision.why_cpu_only) output.push_back(static_cast<char>(*decision.why_cpu_only));
  if (decision.outcome == Outcome::kProofWanted) {
    for (const std::string& path : keyring.PathsOf(tag.name())) output.append(path) += '\0';
  }
  session.WriteAnswer(
      index, decision.outcome,
      {reinterpret_cast<const uint8_t*>(output.data()), std::min(output.size(), kBufferBytes)});
  slot.state = kReturned;
  FutexWakeAll(slot.state, Sharing::kOtherProcesses);
}

}  // namespace gpussl
