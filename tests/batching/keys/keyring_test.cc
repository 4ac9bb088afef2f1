// The daemon's view of its folders, and the claims that commands wait for.
#include "batching/keys/keyring.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "batching/keys/catalog.h"
#include "tests/support/context.h"
#include "tests/support/each_device.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

namespace fs = std::filesystem;
using testing::IsSubstring;

constexpr uid_t kAlice = 60001, kBob = 60002;

StoredKey::Version NewVersion(int64_t works_until = 0) {
  return {std::make_shared<WipedBytes>(Pkcs8Of(GenerateKey(*SchemeNamed("ed25519")).get())),
          {},
          works_until};
}

KeyTag TagFor(const std::string& name, const StoredKey::Version& version) {
  return TagOf(name, OpenPrivateKey(*version.pkcs8)->PublicInfo());
}

void WriteInPlace(const fs::path& path, const StoredKey& key) {
  const WipedBytes bytes = FormatStoredKey(key);
  std::ofstream(path, fs::exists(path) ? std::ios::in : std::ios::out)
      << std::string(bytes.begin(), bytes.end());
}

void Put(const fs::path& folder, const std::string& name, const StoredKey& key) {
  WriteInPlace(folder / ".new", key);
  fs::rename(folder / ".new", folder / KeyFolder::FileOf(name));
}

class KeyringTest : public testing::Test {
 protected:
  KeyringTest() {
    fs::create_directory(path_);
    fs::permissions(path_, fs::perms::owner_all);
    folder_ = KeyFolder::Open(path_);
    Put(path_, "www", stored_);
  }

  void Start(std::optional<std::string> credentials = std::nullopt) {
    keyring_.emplace(KeySources{path_, std::move(credentials)}, files_ / "socket",
                     [this] { ++changes_; });
  }
  std::shared_ptr<HeldKey> Find() { return keyring_->Find(tag_).key; }
  // Confirm waits as a command does, for a file that is `now` or else gone.
  bool Confirm(const StoredKey* now) {
    const auto edition =
        now != nullptr ? std::optional(Edition::Of(FormatStoredKey(*now))) : std::nullopt;
    return Eventually([&] { return !IsOtherEditionClaimed(*folder_, "www", edition); });
  }

  const TemporaryDirectory files_;
  const fs::path path_ = files_ / "keys";
  std::optional<KeyFolder> folder_;
  StoredKey stored_ = {{.users = {kAlice}}, NewVersion()};
  const KeyTag tag_ = TagFor("www", stored_.current);
  std::atomic<int> changes_ = 0;
  std::optional<Keyring> keyring_;
};

TEST_F(KeyringTest, AKeyIsReadAndClaimedAtItsFirstUse) {
  EXPECT_FALSE(IsFolderClaimed(*folder_));
  Start();
  EXPECT_TRUE(IsFolderClaimed(*folder_, files_ / "socket"));
  EXPECT_EQ(keyring_->UsesInText(), "");
  EXPECT_FALSE(IsOtherEditionClaimed(*folder_, "www", std::nullopt));

  const std::shared_ptr<HeldKey> key = Find();
  ASSERT_TRUE(key && key->Open());
  EXPECT_TRUE(key->Allows(kAlice) && !key->Allows(kBob) && !key->Allows(0));
  const struct stat file = folder_->StatusOf("www").value();
  EXPECT_TRUE(key->IsFile(file.st_dev, file.st_ino) && !key->IsFile(file.st_dev, file.st_ino + 1));
  EXPECT_TRUE(IsOtherEditionClaimed(*folder_, "www", std::nullopt));
  EXPECT_FALSE(IsOtherEditionClaimed(*folder_, "other", std::nullopt));
  key->uses().on_cpu.Add(3);
  EXPECT_EQ(keyring_->UsesInText(), "www 3\n");

  const uint64_t terms = key->terms();
  EXPECT_EQ(Find(), key);
  EXPECT_EQ(key->terms(), terms);
  keyring_.reset();
  EXPECT_TRUE(!key->Open() && !key->Allows(kAlice) && key->terms() != terms);
  EXPECT_FALSE(IsFolderClaimed(*folder_) || IsOtherEditionClaimed(*folder_, "www", std::nullopt));
}

TEST_F(KeyringTest, ACatalogPagesThroughWhatItMayShow) {
  std::vector<std::string> expected;
  stored_.current.chain = {std::string(40 << 10, 'c'), "its issuer's"};
  for (int i = 10; i < 40; ++i) {
    stored_.terms.users = {i % 3 == 0 ? kAlice : kBob};
    Put(path_, "key" + std::to_string(i), stored_);
    if (i % 3 != 0) expected.push_back("key" + std::to_string(i));
  }
  std::ofstream(path_ / "key20damaged.key") << "gpussl held key 2\nallow 60002\n";
  const fs::path credentials = files_ / "credentials";
  fs::create_directory(credentials);
  Put(credentials, "key10", {{.users = {kAlice}}, NewVersion()});
  std::erase(expected, "key10");

  Catalog catalog({credentials, files_ / "absent", path_});
  const auto is_bobs = [](const KeyTerms& terms, const FileStamp& /*file*/) {
    return terms.users == std::vector{kBob};
  };
  std::vector<std::string> names;
  int pages = 0;
  for (KeyPage page = {.has_more = true}; page.has_more; ++pages) {
    page = catalog.PageAfter(names.empty() ? "" : names.back(), is_bobs);
    EXPECT_EQ(ParseKeyPage(FormatKeyPage(page)), page);
    for (const ListedKey& key : page.keys) {
      names.push_back(key.name);
      EXPECT_TRUE(key.chain == stored_.current.chain);
      EXPECT_EQ(FingerprintOf(key.public_info), tag_.fingerprint);
    }
  }
  EXPECT_EQ(names, expected);
  EXPECT_GE(pages, 3);

  // This keeps the inode and the size, and often the time.
  stored_.terms.users = {kAlice};
  WriteInPlace(path_ / "key11.key", stored_);
  EXPECT_FALSE(catalog.Find("key11", is_bobs));
  EXPECT_FALSE(IsOtherEditionClaimed(*folder_, "key13", std::nullopt));
}

TEST(KeyPageTest, OneThatIsCutShortOrOutOfOrderIsRefused) {
  KeyPage page = {{{"a", "half", {"one", "two"}, true}, {"b"}}, true, {"/keys"}};
  const std::string bytes = FormatKeyPage(page);
  EXPECT_EQ(ParseKeyPage(bytes), page);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(std::ignore = ParseKeyPage(bytes.substr(0, size)), std::invalid_argument);
  }
  for (const char* name : {"a", "c/d"}) {
    page.keys[1].name = name;
    EXPECT_THROW(std::ignore = ParseKeyPage(FormatKeyPage(page)), std::invalid_argument);
  }
}

TEST_F(KeyringTest, AClaimEndsOnlyWhenTheNewTermsHold) {
  Start();
  const std::shared_ptr<HeldKey> key = Find();
  for (uid_t user = kBob; user < kBob + 20; ++user) {
    const uint64_t terms = key->terms();
    stored_.terms.users = {user};
    // The second keeps the inode and the size, and often the time.
    user % 2 == 0 ? Put(path_, "www", stored_) : WriteInPlace(path_ / "www.key", stored_);
    ASSERT_TRUE(Confirm(&stored_));
    EXPECT_TRUE(key->terms() != terms && key->Allows(user) && !key->Allows(user - 1));
  }
  EXPECT_EQ(Find(), key);
  fs::remove(path_ / "www.key");
  ASSERT_TRUE(Confirm(nullptr));
  EXPECT_FALSE(key->Open());
  EXPECT_TRUE(Eventually([&] { return changes_ > 0; }));
  EXPECT_EQ(keyring_->Find(tag_).why_not, "there is no key of that name");
}

TEST_F(KeyringTest, ANewModeOrOwnerChangesTheTerms) {
  Start();
  const std::shared_ptr<HeldKey> key = Find();
  uint64_t terms = key->terms();
  fs::permissions(path_ / "www.key", fs::perms::owner_read);
  EXPECT_TRUE(Eventually([&] { return key->terms() != terms; }));
  if (geteuid() != 0) return;
  terms = key->terms();
  ASSERT_EQ(chown((path_ / "www.key").c_str(), kBob, kBob), 0);
  EXPECT_TRUE(Eventually([&] { return key->terms() != terms; }));
}

TEST_F(KeyringTest, AReplacedKeyWorksUntilItsGraceEnds) {
  Start();
  const std::shared_ptr<HeldKey> old = Find();
  stored_.replaced = {std::exchange(stored_.current, NewVersion())};
  stored_.replaced[0].works_until = std::time(nullptr) + 3600;
  Put(path_, "www", stored_);
  const std::shared_ptr<HeldKey> successor = keyring_->Find(TagFor("www", stored_.current)).key;
  ASSERT_TRUE(successor && successor != old);
  EXPECT_TRUE(Find() == old && old->Open() && old->Allows(kAlice));

  stored_.replaced[0].works_until = std::time(nullptr) + 1;
  Put(path_, "www", stored_);
  EXPECT_TRUE(Eventually([&] { return !old->Open(); }));
  EXPECT_GE(std::time(nullptr), stored_.replaced[0].works_until);
  EXPECT_PRED_FORMAT2(IsSubstring, "an earlier key", keyring_->Find(tag_).why_not);
  EXPECT_TRUE(successor->Open());
  EXPECT_EQ(folder_->Read("www").replaced.size(), 1U);
}

TEST_F(KeyringTest, WhatCannotBeReadSaysWhyAndHarmsNoOtherKey) {
  std::ofstream(path_ / "junk.key") << "junk";
  fs::create_directory(path_ / "folder.key");
  fs::create_symlink("www.key", path_ / "link.key");
  mkfifo((path_ / "pipe.key").c_str(), 0600);
  mknod((path_ / "socket.key").c_str(), S_IFSOCK | 0600, 0);
  std::ofstream(path_ / "huge.key").seekp(kLargestStoredKey) << 'x';
  stored_.replaced = {stored_.current};
  stored_.replaced[0].works_until = std::time(nullptr) + 3600;
  stored_.current.pkcs8 = std::make_shared<WipedBytes>(40);
  Put(path_, "www", stored_);
  Start();
  const std::string cases[][2] = {{"junk", "did not write it"},
                                  {"folder", "not a regular file"},
                                  {"link", "symbolic link"},
                                  {"pipe", "not a regular file"},
                                  {"socket", "not a regular file"},
                                  {"huge", "over 4 MiB"},
                                  {"../keys/www", "no key can have that name"},
                                  {"", "no key can have that name"}};
  for (const auto& [name, words] : cases) {
    const Keyring::Found found = keyring_->Find(TagFor(name, stored_.replaced[0]));
    EXPECT_FALSE(found.key);
    EXPECT_PRED_FORMAT2(IsSubstring, words, found.why_not);
  }
  EXPECT_TRUE(keyring_->PathsOf("../keys/www").empty());
  EXPECT_TRUE(Find()->Open());
  const std::shared_ptr<HeldKey> damaged = keyring_->Find(TagFor("www", NewVersion())).key;
  EXPECT_TRUE(damaged->Allows(kAlice) && !damaged->Allows(kBob));
  EXPECT_THROW(std::ignore = damaged->Open(), std::invalid_argument);
}

TEST_F(KeyringTest, WithNoDescriptorsAChangedKeyIsWithdrawnAndTheOthersStay) {
  if (kSanitized) GTEST_SKIP() << "UBSan needs two descriptors to check an object's type";
  Put(path_, "other", stored_);
  Start();
  const std::shared_ptr<HeldKey> key = Find();
  const std::shared_ptr<HeldKey> other = keyring_->Find(TagFor("other", stored_.current)).key;
  stored_.terms.users = {kBob};
  WriteInPlace(path_ / ".new", stored_);

  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none = {0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  fs::rename(path_ / ".new", path_ / "www.key");
  const bool is_confirmed = Confirm(&stored_);
  setrlimit(RLIMIT_NOFILE, &limit);

  EXPECT_TRUE(is_confirmed && !key->Allows(kAlice));
  EXPECT_TRUE(other->Allows(kAlice));
  EXPECT_TRUE(Find()->Allows(kBob));
}

TEST_F(KeyringTest, AFolderThatIsReplacedIsFollowed) {
  Start();
  const std::shared_ptr<HeldKey> key = Find();
  fs::rename(path_, files_ / "earlier");
  EXPECT_TRUE(Eventually([&] { return !key->Open(); }));
  fs::copy(files_ / "earlier", path_,
           fs::copy_options::skip_symlinks | fs::copy_options::recursive);
  EXPECT_TRUE(Find()->Open());
  EXPECT_TRUE(IsOtherEditionClaimed(KeyFolder::Open(path_).value(), "www", std::nullopt));
}

TEST_F(KeyringTest, ACredentialHidesAKeyUntilItDisappears) {
  const fs::path credentials = files_ / "credentials";
  fs::create_directory(credentials);
  Put(credentials, "www", {{.users = {kBob}}, stored_.current});
  Start(credentials);
  EXPECT_TRUE(IsClaimedAsHidden(*folder_, "www"));
  const std::shared_ptr<HeldKey> hiding = Find();
  EXPECT_TRUE(hiding->Allows(kBob) && !hiding->Allows(kAlice));
  EXPECT_EQ(keyring_->PathsOf("www"),
            (std::vector<std::string>{credentials / "www.key", path_ / "www.key"}));

  fs::remove_all(credentials);
  EXPECT_TRUE(Eventually([&] { return !IsClaimedAsHidden(*folder_, "www"); }));
  EXPECT_FALSE(hiding->Allows(kBob));
  EXPECT_TRUE(Find()->Open() && Find()->Allows(kAlice) && !Find()->Allows(kBob));
}

// The kubelet writes each edition to a new folder, and then turns ..data to it.
TEST_F(KeyringTest, ASecretsVolumeSuppliesKeys) {
  const auto project = [&](const std::string& edition) {
    fs::create_directory(path_ / edition);
    Put(path_ / edition, "www", stored_);
    fs::permissions(path_ / edition / "www.key", fs::perms::owner_read | fs::perms::group_read);
    fs::create_directory_symlink(edition, path_ / "..data_tmp");
    fs::rename(path_ / "..data_tmp", path_ / "..data");
  };
  fs::permissions(path_, fs::perms::all | fs::perms::sticky_bit | fs::perms::set_gid);
  fs::remove(path_ / "www.key");
  fs::create_symlink("..data/www.key", path_ / "www.key");
  EXPECT_THROW(Start(), std::runtime_error);
  project("..first");
  Start();
  const std::shared_ptr<HeldKey> key = Find();
  ASSERT_TRUE(key && key->Allows(kAlice));
  stored_.terms.users = {kBob};
  project("..second");
  EXPECT_TRUE(Eventually([&] { return key->Allows(kBob) && !key->Allows(kAlice); }));
}

}  // namespace
}  // namespace gpussl::test
