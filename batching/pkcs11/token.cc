#include "batching/pkcs11/token.h"

#include <algorithm>
#include <ranges>

namespace gpussl::pkcs11 {
namespace {

// Programs search several times for each key, so a long list serves for a while.
constexpr size_t kLongList = 32;
constexpr Duration kLongListsLife = 1s;

}  // namespace

std::vector<CK_OBJECT_HANDLE> Token::Search(std::span<const CK_ATTRIBUTE> wanted) {
  Refresh();
  const std::shared_lock lock(mutex_);
  const auto among = [&](Objects Entry::*which) {
    std::vector<CK_OBJECT_HANDLE> handles;
    for (const auto& [name, entry] : entries_) {
      for (const std::shared_ptr<const Object>& object : entry.*which) {
        if (object->Matches(wanted)) handles.push_back(object->handle);
      }
    }
    return handles;
  };
  // For each handshake, Java looks up the ID that it first saw, and then the issuers by subject.
  const auto is_exact = [](const CK_ATTRIBUTE& each) {
    return each.type == CKA_ID || each.type == CKA_SUBJECT;
  };
  const std::vector<CK_OBJECT_HANDLE> current = among(&Entry::objects);
  return current.empty() && std::ranges::any_of(wanted, is_exact) ? among(&Entry::replaced)
                                                                  : current;
}

std::shared_ptr<const Object> Token::At(CK_OBJECT_HANDLE handle) {
  if (std::shared_ptr<const Object> object = Known(handle)) return object;
  Refresh();
  return Known(handle);
}

std::shared_ptr<const Object> Token::Known(CK_OBJECT_HANDLE handle) {
  const std::shared_lock lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() ? found->second : nullptr;
}

void Token::Refresh() {
  const Time asked = Clock::now();
  const std::lock_guard refreshing(refreshing_);
  if (asked < fresh_until_) return;
  const Time started = Clock::now();
  std::vector<ListedKey> keys = daemon_->List();
  if (!Has(keys)) {
    Entries entries;
    decltype(by_handle_) by_handle;
    for (ListedKey& key : keys) {
      Entry entry = EntryFor(std::move(key));
      for (const Objects* objects : {&entry.objects, &entry.replaced}) {
        for (const auto& object : *objects) by_handle.emplace(object->handle, object);
      }
      entries.emplace(std::string(entry.listed.name), std::move(entry));
    }
    const std::lock_guard lock(mutex_);
    entries_.swap(entries);
    by_handle_.swap(by_handle);
  }
  fresh_until_ = keys.size() > kLongList ? Clock::now() + kLongListsLife : started;
}

bool Token::Has(const std::vector<ListedKey>& keys) const {
  return std::ranges::equal(entries_ | std::views::values, keys, {}, &Entry::listed);
}

Token::Entry Token::EntryFor(ListedKey listed) const {
  const auto known = entries_.find(listed.name);
  if (known != entries_.end() && known->second.listed == listed) return known->second;
  Entry entry = {.listed = std::move(listed)};
  entry.objects = ObjectsOf(daemon_, entry.listed);
  for (const ListedKey& earlier : entry.listed.replaced) {
    std::ranges::move(ObjectsOf(daemon_, earlier), std::back_inserter(entry.replaced));
  }
  return entry;
}

}  // namespace gpussl::pkcs11
