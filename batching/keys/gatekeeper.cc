#include "batching/keys/gatekeeper.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>

#include "batching/common/system/namespaces.h"

namespace gpussl {
namespace {

// A stranger's file may be served by a process that never answers, so only what Linux already knows
// of it is asked for.
std::optional<struct statx> StatusOf(const Descriptor& file) {
  struct statx status = {};
  const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
  if (statx(file.get(), "", flags, STATX_INO | STATX_NLINK, &status) != 0) return std::nullopt;
  return status;
}

// Anyone who can enter a folder can open its files with O_PATH.
bool IsProof(const Descriptor& file, const auto& is_keys_file) {
  const int flags = fcntl(file.get(), F_GETFL);
  const std::optional<struct statx> status = StatusOf(file);
  return flags >= 0 && (flags & (O_PATH | O_ACCMODE)) == O_RDONLY && status &&
         is_keys_file(makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino);
}

// The file may still have another link, but Linux marks the name by which it was opened.
bool WasReplacedSinceItsOpening(const Descriptor& file) {
  std::error_code no_proc;
  const std::string name =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file.get()), no_proc);
  const std::optional<struct statx> status = StatusOf(file);
  return name.ends_with(" (deleted)") || (status && status->stx_nlink == 0);
}

bool MayUse(const HeldKey& key, const KeyUser& user, std::span<const Descriptor> proofs) {
  if (user.is_remote()) return key.AllowsRemote(user.remote);
  if (MayBeAnyone(user.uid)) return false;
  const auto proves = [&key](const Descriptor& file) {
    return IsProof(file, std::bind_front(&HeldKey::IsFile, &key));
  };
  return key.Allows(user.uid) || (user.uid == 0 && std::ranges::any_of(proofs, proves));
}

std::string WhyNotAllowed(const KeyUser& user) {
  if (user.is_remote()) return "gpussl key allow has not named that user of that host";
  if (MayBeAnyone(user.uid)) return "that uid may be any user outside this user namespace";
  return user.uid == 0 ? "it cannot read the key's file, and gpussl key allow has not named root"
                       : "gpussl key allow has not named that user";
}

}  // namespace

Decision Decide(Keyring& keyring, const std::shared_ptr<Ledger>& ledger, const KeyTag& tag,
                const KeyUser& user, std::optional<std::span<const Descriptor>> proofs) {
  const auto [key, why_absent] = keyring.Find(tag);
  const uint64_t terms = key ? key->terms() : 0;
  const std::span<const Descriptor> files = proofs.value_or(std::span<const Descriptor>());
  if (!key || !MayUse(*key, user, files)) {
    if (!user.is_remote() && user.uid == 0 && !proofs) return {Outcome::kProofWanted};
    const bool has_changed =
        (key && key->terms() != terms) || std::ranges::any_of(files, WasReplacedSinceItsOpening);
    if (has_changed) return {Outcome::kNotHeld};
    ledger->Refuse(tag, user, nullptr, key ? WhyNotAllowed(user) : why_absent);
    return {Outcome::kRefused};
  }
  try {
    auto grant = std::make_shared<const Grant>(key, terms, user, ledger);
    const std::shared_ptr<const PrivateKey> opened = grant->Open();
    if (!opened) return {Outcome::kNotHeld};
    return {Outcome::kDone, std::move(grant), opened->kind().why_cpu_only,
            opened->scheme().index()};
  } catch (const std::invalid_argument& error) {
    ledger->Refuse(tag, user, nullptr, error.what());
    return {.outcome = Outcome::kKeyInvalid, .cause = error.what()};
  }
}

KeyPage ListKeys(Catalog& catalog, const KeyUser& user, std::string_view after) {
  if (user.is_remote()) {
    return catalog.PageAfter(after, [&user](const KeyTerms& terms, const FileStamp&) {
      return terms.AllowsRemote(user.remote);
    });
  }
  if (MayBeAnyone(user.uid)) return {};
  KeyPage page = catalog.PageAfter(after, [&user](const KeyTerms& terms, const FileStamp&) {
    return std::ranges::count(terms.users, user.uid) != 0;
  });
  if (user.uid == 0) page.folders = catalog.folders();
  return page;
}

std::optional<KeyPage> ListProvedKey(Catalog& catalog, const KeyUser& user, std::string_view name,
                                     std::span<const Descriptor> proofs) {
  const auto is_proved = [&](const KeyTerms& /*terms*/, const FileStamp& stamp) {
    const auto is_keys_file = [&stamp](dev_t device, ino_t inode) {
      return device == stamp.device && inode == stamp.inode;
    };
    const auto proves = [&](const Descriptor& file) { return IsProof(file, is_keys_file); };
    return user.uid == 0 && std::ranges::any_of(proofs, proves);
  };
  if (std::optional<ListedKey> key = catalog.Find(name, is_proved)) {
    return KeyPage{.keys = {std::move(*key)}};
  }
  if (std::ranges::any_of(proofs, WasReplacedSinceItsOpening)) return std::nullopt;
  return KeyPage();
}

}  // namespace gpussl
