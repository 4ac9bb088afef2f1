#include "batching/keys/held_key.h"

#include <algorithm>
#include <stdexcept>

namespace gpussl {

HeldKey::HeldKey(std::string_view name, const WipedBytes& pkcs8, std::shared_ptr<KeyUses> uses)
    : uses_(std::move(uses)) {
  name.copy(tag_.text, sizeof(tag_.text));
  try {
    key_ = OpenPrivateKey(pkcs8);
    tag_.fingerprint = FingerprintOf(key_->PublicInfo());
  } catch (const std::invalid_argument& error) {
    problem_ = error.what();
  }
}

bool HeldKey::Allows(uid_t uid) const {
  const std::lock_guard lock(mutex_);
  return file_ && std::ranges::count(terms_.users, uid) != 0;
}

bool HeldKey::AllowsRemote(const std::string& who) const {
  const std::lock_guard lock(mutex_);
  return file_ && terms_.AllowsRemote(who);
}

bool HeldKey::IsFile(dev_t device, ino_t inode) const {
  const std::lock_guard lock(mutex_);
  return file_ == std::pair(device, inode);
}

bool HeldKey::sign_only() const {
  const std::lock_guard lock(mutex_);
  return terms_.sign_only;
}

std::shared_ptr<const PrivateKey> HeldKey::Open() const {
  const std::lock_guard lock(mutex_);
  if (file_ && !can_be_opened()) throw std::invalid_argument(problem_);
  return key_;
}

void HeldKey::SetTerms(const KeyTerms& terms, const struct stat& file) {
  KeyTerms copy = terms;
  const std::lock_guard lock(mutex_);
  terms_ = std::move(copy);
  file_ = {file.st_dev, file.st_ino};
  ++terms_number_;
}

void HeldKey::Withdraw() {
  const std::lock_guard lock(mutex_);
  key_.reset();
  file_.reset();
  ++terms_number_;
}

}  // namespace gpussl
