#include "batching/fleet/identity.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"

namespace gpussl::fleet {
namespace {

constexpr int kLeastSecurityLevel = 2;  // That of RSA-2048, which TLS demands too.

using BioPtr = OsslPtr<BIO, BIO_free>;

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

template <typename Pointer>
std::vector<Pointer> BlocksIn(std::string_view pem, auto read, const std::string& what) {
  const ErrorsHidden hidden;
  const BioPtr source(BIO_new_mem_buf(pem.empty() ? "" : pem.data(), static_cast<int>(pem.size())));
  if (!source) throw std::bad_alloc();
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  std::vector<Pointer> found;
  while (auto* const each = read(source.get(), nullptr, no_passphrase, nullptr)) {
    found.emplace_back(each);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    throw std::invalid_argument(what + " in it is damaged");
  }
  return found;
}

std::string Written(const auto& write) {
  const BioPtr sink(BIO_new(BIO_s_secmem()));
  if (!sink || write(sink.get()) != 1) throw std::bad_alloc();
  char* text = nullptr;
  const long size = BIO_get_mem_data(sink.get(), &text);
  return {text, static_cast<size_t>(size)};
}

std::string TextOf(const ASN1_STRING* string) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(string)),
          static_cast<size_t>(ASN1_STRING_length(string))};
}

bool IsRoot(X509& certificate) { return X509_self_signed(&certificate, 0) == 1; }

std::string InWords(int error, const X509& culprit, int depth, Role role) {
  const std::string whose = depth == 0 ? "its certificate" : "its authority's certificate";
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return whose + " expired on " + DateInWords(ExpiryOf(culprit));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return whose + " is not valid yet; check the clocks";
    case X509_V_ERR_INVALID_PURPOSE:
      return whose + (role == Role::kRelay ? " is not for a host, which is a TLS client"
                                           : " is not for a gateway, which is a TLS server");
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
      return "its certificate is from another authority";
    default:
      return whose + " is not valid: " + X509_verify_cert_error_string(error);
  }
}

Edition EditionOf(std::string_view file) { return Edition::Of(BytesIn(file)); }

// OpenSSL passes over a block that does not begin its line, and over anything in DER. That must not
// be the fate of a list of revoked certificates.
std::string Tidy(std::string_view file) {
  const SecretText ascii(AsAscii(file));
  constexpr char kEndOfDosText = 0x1a;
  const auto is_binary = [](char c) { return c < ' ' && !std::isspace(c) && c != kEndOfDosText; };
  if (std::ranges::any_of(ascii, is_binary)) {
    throw std::invalid_argument(
        "a part of it is not PEM; for a list of revoked certificates in DER, take what "
        "openssl crl -inform der prints");
  }
  constexpr std::string_view kDashes = "-----";
  std::string tidy;
  tidy.reserve(2 * ascii.size() + 2);
  ForEachPart(ascii, '\n', [&](std::string_view line) {
    // Files may have been joined that did not end their last lines.
    for (size_t joint = 0; (joint = line.find("----------BEGIN ")) != std::string_view::npos;) {
      tidy.append(Trim(line.substr(0, joint + kDashes.size()))) += '\n';
      line.remove_prefix(joint + kDashes.size());
    }
    if (line = Trim(line); !line.empty()) tidy.append(line) += '\n';
  });
  return tidy;
}

size_t CountOf(std::string_view word, std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(word, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

bool IsHostName(std::string_view name) {
  const auto is_plain = [](char c) {
    return (FoldLetter(c) >= 'a' && FoldLetter(c) <= 'z') || (c >= '0' && c <= '9');
  };
  const auto may_follow = [&](char c) { return is_plain(c) || c == '.' || c == '-' || c == '_'; };
  return !name.empty() && name.size() <= 253 && is_plain(name[0]) &&
         std::ranges::all_of(name, may_follow);
}

std::vector<CertificatePtr> CertificatesIn(std::string_view pem) {
  return BlocksIn<CertificatePtr>(pem, PEM_read_bio_X509, "a certificate");
}

std::vector<CrlPtr> CrlsIn(std::string_view pem) {
  return BlocksIn<CrlPtr>(pem, PEM_read_bio_X509_CRL, "a list of revoked certificates");
}

std::string InPem(const X509& certificate) {
  return Written([&](BIO* to) { return PEM_write_bio_X509(to, &certificate); });
}

std::string InPem(const X509_CRL& crl) {
  return Written([&](BIO* to) { return PEM_write_bio_X509_CRL(to, &crl); });
}

std::string InPem(const EVP_PKEY& key) {
  return Written([&](BIO* to) {
    return PEM_write_bio_PrivateKey(to, &key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string NameIn(const X509& certificate) {
  const OsslPtr<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type == GEN_DNS) return TextOf(name.d.dNSName);
  }
  const X509_NAME* const subject = X509_get_subject_name(&certificate);
  const int place = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  return place < 0 ? "" : TextOf(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, place)));
}

int64_t ExpiryOf(const X509& certificate) {
  tm parts = {};
  return ASN1_TIME_to_tm(X509_get0_notAfter(&certificate), &parts) == 1 ? timegm(&parts) : 0;
}

// The operator has put the list in the file, so it needs no signature, and never goes stale.
bool IsRevoked(const X509& certificate, const X509_CRL& crl) {
  X509_REVOKED* entry = nullptr;
  return X509_CRL_get0_by_cert(const_cast<X509_CRL*>(&crl), &entry,
                               const_cast<X509*>(&certificate)) == 1;
}

Identity::Identity(std::string_view file) : roots_(X509_STORE_new()) {
  const ErrorsHidden hidden;
  const SecretText text(Tidy(file));
  std::vector<CertificatePtr> certificates = CertificatesIn(text);
  crls_ = CrlsIn(text);
  if (crls_.size() != CountOf("-----BEGIN X509 CRL", text)) {
    throw std::invalid_argument("a list of revoked certificates in it does not begin its line");
  }
  if (text.find("ENCRYPTED") != std::string::npos) {
    throw std::invalid_argument("its key is encrypted; put in its place what openssl pkey prints");
  }
  if (certificates.empty()) throw std::invalid_argument("it has no certificate in PEM");
  PkeyPtr key;
  try {
    key = DecodeKey(text, std::nullopt, "it");
  } catch (const KeyError& error) {
    throw std::invalid_argument(error.what());
  }
  const auto own = std::ranges::find_if(certificates, [&key](const CertificatePtr& each) {
    return X509_check_private_key(each.get(), key.get()) == 1;
  });
  if (own == certificates.end()) throw std::invalid_argument("it has no certificate for its key");
  credentials_.key = InPem(*key);
  credentials_.chain = InPem(**own);

  for (CertificatePtr& each : certificates) {
    if (X509_check_private_key(each.get(), key.get()) == 1 || X509_check_ca(each.get()) == 0) {
      continue;
    }
    if (!IsRoot(*each)) {
      credentials_.chain += InPem(*each);
      intermediates_.push_back(std::move(each));
      continue;
    }
    credentials_.authorities += InPem(*each);
    if (!roots_ || X509_STORE_add_cert(roots_.get(), each.get()) != 1) throw std::bad_alloc();
  }
  if (credentials_.authorities.empty()) {
    throw std::invalid_argument(
        "it lacks the root certificate of an authority, apart from its own");
  }
}

Identity::~Identity() { Wipe(credentials_.key.data(), credentials_.key.size()); }

Judgement Identity::Judge(std::string_view chain, Role role) const try {
  const ErrorsHidden hidden;
  const std::vector<CertificatePtr> shown = CertificatesIn(chain);
  if (shown.empty()) return {.problem = "it has shown no certificate"};
  const std::string name = NameIn(*shown[0]);
  Judgement judgement = {Printable(name.substr(0, 253)), ExpiryOf(*shown[0])};

  const OsslPtr<STACK_OF(X509), FreeStack> others(sk_X509_new_null());
  for (const auto* const list : {&shown, &intermediates_}) {
    for (const CertificatePtr& each : *list) {
      if (sk_X509_push(others.get(), each.get()) <= 0) throw std::bad_alloc();
    }
  }
  const OsslPtr<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  const int purpose = role == Role::kRelay ? X509_PURPOSE_SSL_CLIENT : X509_PURPOSE_SSL_SERVER;
  if (!check || X509_STORE_CTX_init(check.get(), roots_.get(), shown[0].get(), others.get()) != 1 ||
      X509_STORE_CTX_set_purpose(check.get(), purpose) != 1) {
    throw std::bad_alloc();
  }
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check.get()), kLeastSecurityLevel);
  if (X509_verify_cert(check.get()) != 1) {
    const X509* const culprit = X509_STORE_CTX_get_current_cert(check.get());
    judgement.problem = InWords(X509_STORE_CTX_get_error(check.get()),
                                *(culprit != nullptr ? culprit : shown[0].get()),
                                X509_STORE_CTX_get_error_depth(check.get()), role);
    return judgement;
  }

  const STACK_OF(X509)* const path = X509_STORE_CTX_get0_chain(check.get());
  if (sk_X509_num(path) > 2) {
    const X509* const issuer = sk_X509_value(path, 1);
    const auto is_issuer = [=](const CertificatePtr& own) {
      return X509_cmp(own.get(), issuer) == 0;
    };
    if (std::ranges::none_of(intermediates_, is_issuer)) {
      judgement.problem = "its certificate is from another authority of the same root, " +
                          Printable(NameIn(*issuer).substr(0, 64));
      return judgement;
    }
  }
  judgement.is_authentic = true;
  for (int i = 0; i < sk_X509_num(path); ++i) {
    const X509& link = *sk_X509_value(path, i);
    judgement.expires = std::min(judgement.expires, ExpiryOf(link));
    if (std::ranges::any_of(crls_, [&link](const CrlPtr& crl) { return IsRevoked(link, *crl); })) {
      judgement.problem = "it has been shut out: its certificate is revoked";
    }
  }
  if (role == Role::kRelay && !IsHostName(name)) {
    judgement.problem = "its certificate names no host; " + std::string(kHostNameRule);
  }
  return judgement;
} catch (const std::invalid_argument& error) {
  return {.problem = error.what()};
}

IdentityPlace::IdentityPlace(const std::string& file) {
  const std::filesystem::path whole = std::filesystem::absolute(FollowLinks(file));
  path = whole.parent_path();
  name = whole.filename();
  folder = Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

bool IdentityPlace::IsFollowed() const {
  return IsOtherEditionClaimed({folder.get(), path}, name, std::nullopt);
}

bool IdentityPlace::HasLaggard() const {
  const SecretText text(ReadFile(path + "/" + name, kLargestIdentity));
  return IsOtherEditionClaimed({folder.get(), path}, name, EditionOf(text));
}

IdentityFile::IdentityFile(std::string path, Role role) : path_(std::move(path)), role_(role) {
  claim_ = Read();
  struct stat status = {};
  if (stat(path_.c_str(), &status) == 0 && (status.st_mode & S_IROTH) != 0) {
    Say("every user may read " + path_ + ", and could then act as this host; chmod o-r it");
  }
}

Descriptor IdentityFile::Read() {
  const Duration now = ReadClock(CLOCK_REALTIME);
  struct stat status = {};
  if (stat(path_.c_str(), &status) != 0) ThrowErrno("cannot read the identity " + path_);
  IdentityPlace place(path_);
  const ClaimedFolder folder(place.folder.get(), place.path);
  if (place.folder) ClaimEveryEdition(folder, place.name);
  // If this is a later file, its stamp differs, and it is read again.
  const SecretText text(ReadFile(path_, kLargestIdentity));
  const FileStamp stamp = FileStamp::Of(status);
  stamp_ = stamp.IsSettledAt(now) ? std::optional(stamp) : std::nullopt;
  const Edition edition = EditionOf(text);
  KeepClaim(folder, place.name, edition);
  if (edition == edition_) return std::move(place.folder);

  std::shared_ptr<const Identity> fresh;
  try {
    fresh = std::make_shared<const Identity>(text);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(path_ + " is no identity: " + error.what());
  }
  Judgement judgement = fresh->JudgeOwn(role_);
  if (identity_ && own_.problem.empty() && !judgement.problem.empty()) {
    stamp_.reset();  // It may become valid.
    throw std::runtime_error(path_ + " would not work: " + judgement.problem);
  }
  identity_ = std::move(fresh);
  edition_ = edition;
  own_ = std::move(judgement);
  return std::move(place.folder);
}

void IdentityFile::Follow(const std::function<void()>& obey) {
  if (const Time now = Clock::now(); now - judged_ >= 1s) {
    own_ = identity_->JudgeOwn(role_);
    judged_ = now;
  }
  struct stat status = {};
  if (stat(path_.c_str(), &status) == 0 && stamp_ == FileStamp::Of(status)) return;
  stamp_.reset();
  const std::shared_ptr<const Identity> before = identity_;
  Descriptor claim;
  try {
    claim = Read();
  } catch (const std::runtime_error& error) {
    const std::string why = std::string(error.what()) + "; the last identity stays in force";
    if (std::exchange(why_unread_, why) != why) LogEvent("identity", why);
    return;
  }
  why_unread_.clear();
  if (identity_ != before) {
    obey();
    LogEvent("identity", path_ + " has changed, and is valid until " + DateInWords(own_.expires));
  }
  claim_ = std::move(claim);
}

void IdentityFile::Describe(FleetEnd& end) const {
  SetText(end.name, own_.name);
  end.expires = own_.expires;
  SetText(end.problem, own_.problem.empty() ? why_unread_ : path_ + ": " + own_.problem);
}

}  // namespace gpussl::fleet
