#include "batching/keys/grant.h"

#include <tuple>

#include "batching/common/system/event_log.h"

namespace gpussl {

void Ledger::Refuse(const KeyTag& key, const KeyUser& user, const Request* request,
                    const std::string& why) {
  refusals.Add();
  LogEvent("held key refused",
           "refused " + user.InWords() + " the key \"" + std::string(key.name()) + "\": " + why);
  if (!audit) return;
  AuditLines line;
  line.AddRefusal(AuditLines::SubjectOf(key, user), request, why);
  std::ignore = audit->Write(line);  // The refusal stands either way.
}

Grant::Grant(std::shared_ptr<HeldKey> key, uint64_t terms, KeyUser user,
             std::shared_ptr<Ledger> ledger)
    : key_(std::move(key)),
      terms_(terms),
      sign_only_(key_->sign_only()),
      user_(std::move(user)),
      ledger_(std::move(ledger)),
      subject_(ledger_->audit ? AuditLines::SubjectOf(key_->tag(), user_) : "") {}

std::shared_ptr<const PrivateKey> Grant::Open() const {
  return IsCurrent() ? key_->Open() : nullptr;
}

Outcome Grant::Check(const PrivateKey& key, const Request& request) const {
  const Outcome outcome = key.Check(request, sign_only_);
  if (outcome != Outcome::kDone) {
    ledger_->Refuse(key_->tag(), user_, &request, std::string(InWords(outcome)));
  }
  return outcome;
}

void Grant::CountUse(Count KeyUses::*where) const {
  (key_->uses().*where).Add();
  (ledger_->uses.*where).Add();
}

}  // namespace gpussl
