#include "batching/keys/stored_key.h"

#include <fnmatch.h>
#include <openssl/pem.h>

#include <optional>
#include <stdexcept>

#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/text.h"

namespace gpussl {
namespace {

constexpr uint32_t kVersion = 2;
constexpr std::string_view kAllow = "allow";
constexpr std::string_view kSignOnly = "sign-only";
constexpr std::string_view kReplaced = "replaced, works until ";
constexpr const char* kReplacedLabel = "GPUSSL REPLACED KEY";
constexpr size_t kLongestRemoteUser = 320;
constexpr int64_t kLatestTime = 253402300799;  // The end of the year 9999.

// Lines hands out a text's lines, trimmed, and skips the blank ones.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  // Next is empty past the end.
  std::string_view Next() {
    std::string_view line;
    while (line.empty() && !rest_.empty()) {
      line = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(line.size());
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(rest_.size(), 1));
      line = Trim(line);
      ++number_;
    }
    return line;
  }

  // The message never quotes the line, which may be part of a key.
  [[noreturn]] void Refuse(const std::string& why) const {
    throw std::invalid_argument("it is damaged at line " + std::to_string(number_) + ": " + why);
  }

 private:
  std::string_view rest_;
  int number_ = 0;
};

bool IsBoundary(std::string_view line, const std::string& word, const char* label) {
  return line == "-----" + word + " " + label + "-----";
}

// TakeBlock follows a BEGIN line. OpenSSL's reader of PEM frees a line of the key without wiping
// it.
WipedBytes TakeBlock(Lines& lines, const char* label) {
  size_t size = 0;
  Lines ahead = lines;
  for (std::string_view line; !IsBoundary(line = ahead.Next(), "END", label);) {
    if (line.empty() || line.starts_with('-')) ahead.Refuse("a block has no END line");
    size += line.size();
  }
  WipedBytes text(size);
  for (auto to = text.begin(); to != text.end();) to = std::ranges::copy(lines.Next(), to).out;
  lines = ahead;

  WipedBytes padded(size);
  const int decoded =
      size == 0 ? 0 : EVP_DecodeBlock(padded.data(), text.data(), static_cast<int>(size));
  if (decoded <= 0) lines.Refuse("the block that ends there is not base64");
  WipedBytes der(decoded - std::count(text.end() - 2, text.end(), '='));
  std::copy_n(padded.begin(), der.size(), der.begin());
  return der;
}

uint32_t TakeVersion(Lines& lines) {
  const std::string_view heading = lines.Next();
  const std::optional<uint32_t> version = heading.starts_with(kHeldKeyHeading)
                                              ? ParseNumber(heading.substr(kHeldKeyHeading.size()))
                                              : std::nullopt;
  if (!version || *version == 0) throw std::invalid_argument("gpussl key add did not write it");
  if (*version > kVersion) {
    throw std::invalid_argument("its version is " + std::to_string(*version) +
                                ", and this gpussl reads up to " + std::to_string(kVersion) +
                                "; upgrade gpussl");
  }
  return *version;
}

KeyTerms TakeUsers(Lines& lines) {
  const std::string_view line = lines.Next();
  if (!line.starts_with(kAllow)) lines.Refuse("the allowed users are not listed");
  KeyTerms terms;
  ForEachPart(line.substr(kAllow.size()), ' ', [&](std::string_view word) {
    if (const std::optional<uint32_t> uid = ParseNumber(word)) {
      terms.users.push_back(*uid);
    } else if (IsRemoteUser(word)) {
      terms.remote_users.emplace_back(word);
    } else if (!word.empty()) {
      lines.Refuse("a user is neither a number nor USER@HOST");
    }
  });
  return terms;
}

StoredKey::Version TakeReplaced(std::string_view time, Lines& lines) {
  int64_t until = 0;
  const auto [end, error] = std::from_chars(time.data(), time.data() + time.size(), until);
  if (error != std::errc() || end != time.data() + time.size() || until < 0 ||
      until > kLatestTime) {
    lines.Refuse("the time is not in seconds since 1970");
  }
  if (!IsBoundary(lines.Next(), "BEGIN", kReplacedLabel)) lines.Refuse("a replaced key is missing");
  return {std::make_shared<WipedBytes>(TakeBlock(lines, kReplacedLabel)), {}, until};
}

void Require(bool written) {
  if (!written) throw std::bad_alloc();
}

void WriteLine(BIO* file, const std::string& line) {
  Require(BIO_puts(file, (line + "\n").c_str()) > 0);
}

void WriteVersion(BIO* file, const char* label, const StoredKey::Version& version) {
  Require(PEM_write_bio(file, label, "", version.pkcs8->data(), std::ssize(*version.pkcs8)) > 0);
  for (const std::string& der : version.chain) {
    Require(PEM_write_bio(file, PEM_STRING_X509, "", reinterpret_cast<const uint8_t*>(der.data()),
                          std::ssize(der)) > 0);
  }
}

}  // namespace

bool IsRemoteUser(std::string_view who) {
  const auto is_made_of = [](std::string_view text, std::string_view signs) {
    return !text.empty() && std::ranges::all_of(text, [signs](char c) {
      return (FoldLetter(c) >= 'a' && FoldLetter(c) <= 'z') || (c >= '0' && c <= '9') ||
             signs.find(c) != std::string_view::npos;
    });
  };
  const size_t at = who.rfind('@');
  return at != std::string_view::npos && who.size() <= kLongestRemoteUser &&
         is_made_of(who.substr(0, at), ".-_@") && is_made_of(who.substr(at + 1), ".-_*?");
}

bool KeyTerms::AllowsRemote(const std::string& who) const {
  const size_t host = who.rfind('@') + 1;
  return host != 0 && std::ranges::any_of(remote_users, [&](const std::string& grant) {
           return grant.rfind('@') + 1 == host && grant.compare(0, host, who, 0, host) == 0 &&
                  fnmatch(&grant[host], &who[host], FNM_CASEFOLD) == 0;
         });
}

StoredKey ParseStoredKey(std::span<const uint8_t> file) {
  Lines lines(WithoutByteOrderMark({reinterpret_cast<const char*>(file.data()), file.size()}));
  const uint32_t version = TakeVersion(lines);
  StoredKey key = {.terms = TakeUsers(lines)};
  for (std::string_view line = lines.Next(); !line.empty(); line = lines.Next()) {
    if (!key.current.pkcs8 && IsBoundary(line, "BEGIN", PEM_STRING_PKCS8INF)) {
      key.current.pkcs8 = std::make_shared<WipedBytes>(TakeBlock(lines, PEM_STRING_PKCS8INF));
    } else if (line == kSignOnly) {
      key.terms.sign_only = true;
    } else if (version == 1) {
      continue;  // It allows any text around the key.
    } else if (key.current.pkcs8 && IsBoundary(line, "BEGIN", PEM_STRING_X509)) {
      const WipedBytes der = TakeBlock(lines, PEM_STRING_X509);
      StoredKey::Version& above = key.replaced.empty() ? key.current : key.replaced.back();
      above.chain.emplace_back(der.begin(), der.end());
    } else if (key.current.pkcs8 && line.starts_with(kReplaced)) {
      key.replaced.push_back(TakeReplaced(line.substr(kReplaced.size()), lines));
    } else {
      // It may be a limit on the key, mistyped.
      lines.Refuse("gpussl key writes no such line");
    }
  }
  if (!key.current.pkcs8) lines.Refuse("there is no key");
  return key;
}

WipedBytes FormatStoredKey(const StoredKey& key) {
  const OsslPtr<BIO, BIO_free> memory(BIO_new(BIO_s_secmem()));
  Require(memory != nullptr);
  WriteLine(memory.get(), std::string(kHeldKeyHeading) + std::to_string(kVersion));
  std::string users(kAllow);
  for (const uid_t uid : key.terms.users) users.append(" ").append(std::to_string(uid));
  for (const std::string& who : key.terms.remote_users) users.append(" ").append(who);
  WriteLine(memory.get(), users);
  if (key.terms.sign_only) WriteLine(memory.get(), std::string(kSignOnly));
  WriteVersion(memory.get(), PEM_STRING_PKCS8INF, key.current);
  for (const StoredKey::Version& version : key.replaced) {
    WriteLine(memory.get(), std::string(kReplaced) + std::to_string(version.works_until));
    WriteVersion(memory.get(), kReplacedLabel, version);
  }
  WipedBytes file(BIO_ctrl_pending(memory.get()));
  BIO_read(memory.get(), file.data(), static_cast<int>(file.size()));
  return file;
}

}  // namespace gpussl
