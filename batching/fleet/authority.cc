#include "batching/fleet/authority.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "batching/common/system/files.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"

namespace gpussl::fleet {
namespace {

constexpr int kAuthorityDays = 30 * 365;
constexpr size_t kLargestRecord = 256 << 20;
constexpr size_t kLongestCommonName = 64;
constexpr long kClockSkewSeconds = 3600;
constexpr std::string_view kHostNotice = "# This is a secret: the gpussl identity of the host ";

void Require(bool holds) {
  if (holds) return;
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  throw std::runtime_error(std::string("OpenSSL cannot make a certificate: ") +
                           (reason != nullptr ? reason : "it gives no reason"));
}

bool IsAddress(const std::string& name) {
  in6_addr bytes = {};
  return inet_pton(AF_INET, name.c_str(), &bytes) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &bytes) == 1;
}

PkeyPtr NewKey() {
  PkeyPtr key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  Require(key != nullptr);
  return key;
}

BignumPtr RandomNumber(int bits) {
  BignumPtr number(BN_new());
  Require(number && BN_rand(number.get(), bits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1);
  return number;
}

CertificatePtr Draft(EVP_PKEY& key, const std::string& name, int days) {
  CertificatePtr draft(X509_new());
  const OsslPtr<X509_NAME, X509_NAME_free> subject(X509_NAME_new());
  const std::string common = name.substr(0, kLongestCommonName);
  Require(draft && subject && X509_set_version(draft.get(), X509_VERSION_3) == 1 &&
          BN_to_ASN1_INTEGER(RandomNumber(127).get(), X509_get_serialNumber(draft.get())) !=
              nullptr &&
          X509_gmtime_adj(X509_getm_notBefore(draft.get()), -kClockSkewSeconds) != nullptr &&
          X509_time_adj_ex(X509_getm_notAfter(draft.get()), days, 0, nullptr) != nullptr &&
          X509_NAME_add_entry_by_NID(subject.get(), NID_commonName, MBSTRING_ASC,
                                     reinterpret_cast<const uint8_t*>(common.c_str()), -1, -1,
                                     0) == 1 &&
          X509_set_subject_name(draft.get(), subject.get()) == 1 &&
          X509_set_pubkey(draft.get(), &key) == 1);
  return draft;
}

using Extensions = std::vector<std::pair<int, std::string>>;

void Sign(X509& draft, Extensions extensions, X509& issuer, EVP_PKEY& issuers_key) {
  Require(X509_set_issuer_name(&draft, X509_get_subject_name(&issuer)) == 1);
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, &issuer, &draft, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  if (&draft != &issuer) extensions.emplace_back(NID_authority_key_identifier, "keyid");
  for (const auto& [nid, value] : extensions) {
    const OsslPtr<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
    Require(extension && X509_add_ext(&draft, extension.get(), -1) == 1);
  }
  Require(X509_sign(&draft, &issuers_key, EVP_sha256()) > 0);
}

std::vector<std::string> AllNamesIn(const X509& certificate) {
  const OsslPtr<GENERAL_NAMES, GENERAL_NAMES_free> list(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> names;
  for (int i = 0; i < sk_GENERAL_NAME_num(list.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(list.get(), i);
    if (name.type != GEN_DNS && name.type != GEN_IPADD) continue;
    const ASN1_STRING* const value = name.type == GEN_DNS ? name.d.dNSName : name.d.iPAddress;
    std::string text(reinterpret_cast<const char*>(ASN1_STRING_get0_data(value)),
                     ASN1_STRING_length(value));
    if (name.type == GEN_IPADD) {
      char words[INET6_ADDRSTRLEN] = {};
      const int family = text.size() == sizeof(in6_addr) ? AF_INET6 : AF_INET;
      inet_ntop(family, text.data(), words, sizeof(words));
      text = words;
    }
    if (IsGatewayName(text)) names.push_back(std::move(text));
  }
  return names;
}

void AddToList(const X509& certificate, const ASN1_TIME* since, X509_CRL& crl) {
  OsslPtr<X509_REVOKED, X509_REVOKED_free> entry(X509_REVOKED_new());
  auto* const serial = const_cast<ASN1_INTEGER*>(X509_get0_serialNumber(&certificate));
  Require(entry && X509_REVOKED_set_serialNumber(entry.get(), serial) == 1 &&
          X509_REVOKED_set_revocationDate(entry.get(), const_cast<ASN1_TIME*>(since)) == 1 &&
          X509_CRL_add0_revoked(&crl, entry.get()) == 1);
  [[maybe_unused]] const X509_REVOKED* const freed_with_the_list = entry.release();
}

void Replace(const std::string& path, mode_t mode, std::initializer_list<std::string_view> parts) {
  const bool is_secret = (mode & S_IROTH) == 0;
  Replacement file(path, mode, {.nameless = true, .keeps_access = true, .is_secret = is_secret});
  for (const std::string_view part : parts) file.Write(part);
  file.Commit();
}

}  // namespace

bool IsGatewayName(const std::string& name) { return IsHostName(name) || IsAddress(name); }

Authority::Authority(const std::string& folder) : Authority(folder, /*is_new=*/false) {}

Authority::Authority(const std::string& folder, bool is_new)
    : folder_(folder), lock_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  const std::string path = folder_ + "/authority.pem";
  if (!lock_ && errno != ENOENT) ThrowErrno("cannot open " + folder_);
  flock(lock_.get(), LOCK_EX);
  if (is_new) return;
  if (!std::filesystem::exists(path)) {
    throw std::runtime_error("there is no " + path + "; gpussl fleet init makes an authority");
  }
  const SecretText text(ReadOwn("authority.pem"));
  key_ = DecodeKey(text, std::nullopt, path);
  std::vector<CertificatePtr> certificates = CertificatesIn(text);
  if (certificates.empty() || X509_check_private_key(certificates[0].get(), key_.get()) != 1) {
    throw std::runtime_error(path + " lacks the certificate of its key");
  }
  certificate_ = std::move(certificates[0]);
}

void Authority::Found(const std::string& folder, const std::vector<std::string>& names, int days) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make " + folder);
  Authority authority(folder, /*is_new=*/true);
  for (const char* const file : {"authority.pem", "gateway.pem", "issued.pem", "revoked.pem"}) {
    if (std::filesystem::exists(folder + "/" + file)) {
      throw std::runtime_error(folder + " has " + file +
                               " already; gpussl fleet renew gives the gateways other names");
    }
  }
  // No two authorities have one name, so an error can tell them apart.
  const std::string name = "gpussl fleet " + std::to_string(BN_get_word(RandomNumber(31).get()));
  authority.key_ = NewKey();
  authority.certificate_ = Draft(*authority.key_, name, kAuthorityDays);
  Sign(*authority.certificate_,
       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"}},
       *authority.certificate_, *authority.key_);
  Replace(folder + "/authority.pem", 0600,
          {"# This is a secret: whoever has it can act as any host of the fleet.\n",
           SecretText(InPem(*authority.key_)), InPem(*authority.certificate_)});
  authority.RenewGateway(names, days);
}

std::string Authority::ReadOwn(const std::string& file, bool may_be_absent) const {
  const std::string path = folder_ + "/" + file;
  if (may_be_absent && !std::filesystem::exists(path)) return "";
  std::string text = AsAscii(SecretText(ReadFile(path, kLargestRecord)));
  try {
    std::ignore = CertificatesIn(text);
    std::ignore = CrlsIn(text);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error("cannot use " + path + ": " + error.what());
  }
  return text;
}

// Each role has its own purpose, so that no host can pass for a gateway.
CertificatePtr Authority::Issue(EVP_PKEY& key, const std::vector<std::string>& names, Role role,
                                int days) const {
  std::string alternatives;
  for (const std::string& name : names) {
    if (!alternatives.empty()) alternatives += ',';
    alternatives += (role == Role::kGateway && IsAddress(name) ? "IP:" : "DNS:") + name;
  }
  CertificatePtr certificate = Draft(key, names.at(0), days);
  Sign(*certificate,
       {{NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, role == Role::kGateway ? "serverAuth" : "clientAuth"},
        {NID_subject_alt_name, alternatives}},
       *certificate_, *key_);
  return certificate;
}

void Authority::WriteGatewayFile(const Credentials& credentials) const {
  const bool is_new = !std::filesystem::exists(gateway_file());
  Replace(
      gateway_file(), 0600,
      {"# This is a secret: the gpussl identity of the fleet's gateways.\n", credentials.key,
       credentials.chain, credentials.authorities, ReadOwn("revoked.pem", /*may_be_absent=*/true)});
  // The gateway's unit runs it in this group.
  const group* const gateways = is_new && geteuid() == 0 ? getgrnam(kGatewayUser) : nullptr;
  if (gateways != nullptr && chown(gateway_file().c_str(), 0, gateways->gr_gid) == 0) {
    chmod(gateway_file().c_str(), 0640);
  }
}

int64_t Authority::RenewGateway(std::vector<std::string> names, int days) const {
  if (names.empty()) {
    const std::vector<CertificatePtr> old = CertificatesIn(SecretText(ReadOwn("gateway.pem")));
    if (!old.empty()) names = AllNamesIn(*old[0]);
    if (names.empty()) throw std::runtime_error(gateway_file() + " has no name; give --name");
  }
  const PkeyPtr key = NewKey();
  const CertificatePtr certificate = Issue(*key, names, Role::kGateway, days);
  WriteGatewayFile({InPem(*key), InPem(*certificate), InPem(*certificate_)});
  return ExpiryOf(*certificate);
}

int64_t Authority::Invite(const std::string& name, const std::string& path, int days) const {
  if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) != 0 &&
      !AsAscii(SecretText(ReadFile(path, kLargestIdentity))).starts_with(kHostNotice)) {
    throw std::runtime_error(path + " exists, and is not a host's identity; choose another path");
  }
  const PkeyPtr key = NewKey();
  const CertificatePtr certificate = Issue(*key, {name}, Role::kRelay, days);
  Replacement file(path, 0600, {.nameless = true, .keeps_access = true, .is_secret = true});
  file.Write(std::string(kHostNotice) + name + ".\n");
  file.Write(SecretText(InPem(*key)));
  file.Write(InPem(*certificate) + InPem(*certificate_));
  // The record comes first: an identity that it lacked could never be shut out.
  Replace(folder_ + "/issued.pem", 0644,
          {ReadOwn("issued.pem", /*may_be_absent=*/true), InPem(*certificate)});
  file.Commit();
  return ExpiryOf(*certificate);
}

std::vector<Member> Authority::Members() const {
  const std::vector<CrlPtr> crls = CrlsIn(ReadOwn("revoked.pem", /*may_be_absent=*/true));
  std::vector<Member> members;
  for (const CertificatePtr& each : CertificatesIn(ReadOwn("issued.pem", /*may_be_absent=*/true))) {
    members.push_back(
        {NameIn(*each), ExpiryOf(*each), !crls.empty() && IsRevoked(*each, *crls[0])});
  }
  return members;
}

void Authority::Revoke(const std::vector<std::string>& names) const {
  const std::vector<CertificatePtr> issued =
      CertificatesIn(ReadOwn("issued.pem", /*may_be_absent=*/true));
  std::optional<Identity> gateway;
  try {
    gateway.emplace(SecretText(ReadOwn("gateway.pem")));
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error("cannot use " + gateway_file() + ": " + error.what());
  }
  std::vector<CrlPtr> crls = CrlsIn(ReadOwn("revoked.pem", /*may_be_absent=*/true));
  const CrlPtr crl = crls.empty() ? CrlPtr(X509_CRL_new()) : std::move(crls[0]);
  const OsslPtr<ASN1_TIME, ASN1_TIME_free> now(X509_gmtime_adj(nullptr, 0));
  Require(crl && now && X509_CRL_set_version(crl.get(), X509_CRL_VERSION_2) == 1 &&
          X509_CRL_set_issuer_name(crl.get(), X509_get_subject_name(certificate_.get())) == 1 &&
          X509_CRL_set1_lastUpdate(crl.get(), now.get()) == 1 &&
          X509_CRL_set1_nextUpdate(crl.get(), X509_get0_notAfter(certificate_.get())) == 1);
  for (const std::string& name : names) {
    bool is_known = false;
    for (const CertificatePtr& each : issued) {
      if (Fold(NameIn(*each)) != Fold(name)) continue;
      is_known = true;
      if (!IsRevoked(*each, *crl)) AddToList(*each, now.get(), *crl);
    }
    if (!is_known) throw std::runtime_error(name + " was never invited; see gpussl fleet list");
  }
  Require(X509_CRL_sort(crl.get()) == 1 && X509_CRL_sign(crl.get(), key_.get(), EVP_sha256()) > 0);
  Replace(folder_ + "/revoked.pem", 0644, {InPem(*crl)});
  WriteGatewayFile(gateway->credentials());
}

}  // namespace gpussl::fleet
