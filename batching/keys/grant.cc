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
  const std::string subject = AuditLines::SubjectOf(key, user);
  std::unique_lock lock(mutex_);
  // A host names its users as it likes.
  Allowance& own = allowances_[user.is_remote() ? user.remote.substr(user.remote.rfind('@'))
                                                : std::to_string(user.uid)];
  if (own.lines == 0) {
    own.summary.Clear();
    own.summary.AddRefusal(subject, request, why, ++own.unwritten);
    return;
  }
  --own.lines;
  lock.unlock();
  AuditLines line;
  line.AddRefusal(subject, request, why);
  std::ignore = audit->Write(line);  // The refusal stands either way.
}

void Ledger::EndSecond() {
  constexpr int kLinesEachSecond = 2;
  if (!audit) return;
  const std::lock_guard lock(mutex_);
  for (auto& [user, own] : allowances_) {
    if (std::exchange(own.unwritten, 0) != 0) std::ignore = audit->Write(own.summary);
    own.lines += kLinesEachSecond;
  }
  std::erase_if(allowances_, [](const auto& each) { return each.second.lines >= kLinesAtOnce; });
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
