#include "batching/keys/catalog.h"

#include <set>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/private_context.h"
#include "batching/common/system/public_info.h"
#include "batching/keys/key_tag.h"
#include "batching/schemes/private_key.h"

namespace gpussl {
namespace {

// A page ends with the key that takes it past either of these.
constexpr size_t kPageBytes = 256 << 10;
constexpr Duration kPageTime = 20ms;

size_t BytesOf(const ListedKey& key) {
  size_t bytes = key.name.size() + key.public_info.size();
  for (const std::string& certificate : key.chain) bytes += certificate.size();
  for (const ListedKey& earlier : key.replaced) bytes += BytesOf(earlier);
  return bytes;
}

std::string PublicHalfOf(const WipedBytes& pkcs8) {
  const std::unique_ptr<PrivateKey> key = OpenPrivateKey(pkcs8);
  return RestrictedPublicInfo(pkcs8, key->scheme())
      .value_or(std::string(key->PublicInfo().begin(), key->PublicInfo().end()));
}

// A list that left keys out for such a reason would pass for their removal.
bool IsShortage(const std::system_error& error) {
  const int code = error.code().value();
  return code == EMFILE || code == ENFILE || code == ENOMEM;
}

}  // namespace

std::vector<KeyFolder> Catalog::OpenFolders() const {
  std::vector<KeyFolder> folders;
  for (const std::string& path : paths_) {
    if (access(path.c_str(), R_OK | X_OK) != 0) continue;
    if (std::optional<KeyFolder> folder = KeyFolder::Open(path)) {
      folders.push_back(std::move(*folder));
    }
  }
  return folders;
}

KeyPage Catalog::PageAfter(std::string_view name, const Filter& filter) {
  const Time start = Clock::now();
  const std::vector<KeyFolder> folders = OpenFolders();
  std::set<std::string, std::less<>> names;
  for (const KeyFolder& folder : folders) {
    for (std::string& each : folder.Names()) names.insert(names.end(), std::move(each));
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&names](const auto& each) { return !names.contains(each.first); });

  // Only a listed key ends a page, since the next begins at a name that the user is told.
  KeyPage page;
  size_t bytes = 0;
  // Each page reads all the names, which must not be most of its time.
  const Time ready = Clock::now();
  const Time end = ready + std::max(kPageTime, 3 * (ready - start));
  for (auto next = names.upper_bound(name); next != names.end() && !page.has_more; ++next) {
    const ListedKey* const key = Look(folders, *next, filter);
    if (key == nullptr) continue;
    page.keys.push_back(*key);
    bytes += BytesOf(*key);
    page.has_more = bytes >= kPageBytes || Clock::now() >= end;
  }
  return page;
}

std::optional<ListedKey> Catalog::Find(std::string_view name, const Filter& filter) {
  if (!IsKeyName(name)) return std::nullopt;
  const std::vector<KeyFolder> folders = OpenFolders();
  const std::lock_guard lock(mutex_);
  const ListedKey* const key = Look(folders, std::string(name), filter);
  return key != nullptr ? std::optional(*key) : std::nullopt;
}

const ListedKey* Catalog::Look(const std::vector<KeyFolder>& folders, const std::string& name,
                               const Filter& filter) {
  try {
    for (const KeyFolder& folder : folders) {
      const std::optional<struct stat> status = folder.StatusOf(name);
      if (!status) continue;
      const auto known = entries_.find(name);
      if (known != entries_.end() && known->second.is_settled &&
          std::time(nullptr) < known->second.first_grace_end &&
          known->second.stamp == FileStamp::Of(*status)) {
        const Entry& entry = known->second;
        if (!filter(entry.terms, entry.stamp)) return nullptr;
        if (entry.key) return &*entry.key;
      }
      const ListedKey* const key = Read(folder, name, filter);
      WipeStack();
      return key;
    }
  } catch (const std::system_error& error) {
    if (IsShortage(error)) throw;
  } catch (const std::runtime_error&) {
    // The log has the cause once someone asks for the key itself.
  } catch (const std::invalid_argument&) {
    // So it has for a key that cannot be opened.
  }
  WipeStack();
  return nullptr;
}

const ListedKey* Catalog::Read(const KeyFolder& folder, const std::string& name,
                               const Filter& filter) {
  const Duration now = ReadClock(CLOCK_REALTIME);
  const KeyFolder::File file = folder.ReadFile(name);
  const StoredKey stored = folder.Parse(name, file);
  const FileStamp stamp = FileStamp::Of(file.status);
  Entry& entry = entries_[name] = {stamp, stamp.IsSettledAt(now), stored.terms};
  if (!filter(entry.terms, stamp)) return nullptr;
  entry.key = {name, PublicHalfOf(*stored.current.pkcs8), stored.current.chain,
               stored.terms.sign_only};
  for (const StoredKey::Version& earlier : stored.replaced) {
    if (!earlier.IsInGrace()) continue;
    entry.first_grace_end = std::min(entry.first_grace_end, earlier.works_until);
    try {
      entry.key->replaced.push_back(
          {name, PublicHalfOf(*earlier.pkcs8), earlier.chain, stored.terms.sign_only});
    } catch (const std::invalid_argument&) {
      // It hides no other.
    }
  }
  return &*entry.key;
}

std::optional<std::string> RestrictedPublicInfo(const WipedBytes& pkcs8, const Scheme& scheme) {
  if (scheme.other_oid == nullptr) return std::nullopt;
  const ErrorsHidden hidden;
  const uint8_t* at = pkcs8.data();
  const OsslPtr<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
      d2i_PKCS8_PRIV_KEY_INFO(nullptr, &at, std::ssize(pkcs8)));
  const ASN1_OBJECT* algorithm = nullptr;
  if (info && PKCS8_pkey_get0(&algorithm, nullptr, nullptr, nullptr, info.get()) == 1 &&
      OBJ_obj2nid(algorithm) == OBJ_txt2nid(scheme.oid)) {
    return std::nullopt;
  }
  const PkeyPtr whole(info ? EVP_PKCS82PKEY_ex(info.get(), PrivateContext(), nullptr) : nullptr);
  if (!whole) throw std::invalid_argument("it is damaged");
  return PublicInfoOf(whole.get());
}

}  // namespace gpussl
