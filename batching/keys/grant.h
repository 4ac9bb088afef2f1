// Leave for one user to use one held key, and the books that are kept of it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "batching/keys/audit.h"
#include "batching/keys/held_key.h"

namespace gpussl {

// What all of one daemon's grants share. Any thread may use it.
class Ledger {
 public:
  // Refuse counts a refusal, and tells the log and the audit its cause.
  void Refuse(const KeyTag& key, const KeyUser& user, const Request* request,
              const std::string& why);
  // Someone who has no key must not fill the disk, and so stop every key. So each user has only so
  // many lines, and EndSecond writes one for all that had none.
  void EndSecond();

  std::optional<Audit> audit;
  KeyUses uses;  // These two count since the daemon started, for all keys.
  Count refusals;
  std::atomic<uint64_t> folder_changes = 0;  // It rises when a key may have been added.

 private:
  static constexpr int kLinesAtOnce = 1000;

  struct Allowance {
    int lines = kLinesAtOnce;
    uint64_t unwritten = 0;
    AuditLines summary;  // Of those.
  };

  std::mutex mutex_;
  std::map<std::string, Allowance> allowances_;  // By uid, or by the host of a remote user.
};

// A Grant holds no secret, and any thread may use it. An executor calls Open and Check before the
// operation. It releases the result only after Record, if there is an audit, and then IsCurrent.
class Grant {
 public:
  // `terms` were the key's before it was asked whether it allows that user.
  Grant(std::shared_ptr<HeldKey> key, uint64_t terms, KeyUser user, std::shared_ptr<Ledger> ledger);

  // IsCurrent is false for good once the key's terms have changed. The user may then ask again.
  [[nodiscard]] bool IsCurrent() const { return key_->terms() == terms_; }
  // Open returns null unless the grant is current.
  [[nodiscard]] std::shared_ptr<const PrivateKey> Open() const;
  // Check takes what Open gave, and a copy of the input that the user cannot change. It returns
  // kDone, or a refusal that it has put in the books.
  [[nodiscard]] Outcome Check(const PrivateKey& key, const Request& request) const;

  // audit is null if there is none.
  [[nodiscard]] Audit* audit() const { return ledger_->audit ? &*ledger_->audit : nullptr; }
  void Record(const Request& request, AuditLines& lines) const { lines.AddUse(subject_, request); }
  void CountUse(Count KeyUses::*where) const;

 private:
  const std::shared_ptr<HeldKey> key_;
  const uint64_t terms_;
  const bool sign_only_;
  const KeyUser user_;
  const std::shared_ptr<Ledger> ledger_;
  const std::string subject_;  // Of the audit's lines, if there is one.
};

}  // namespace gpussl
