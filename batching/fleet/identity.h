// A relay's or a gateway's identity: one file of PEM, with a key, its certificate, the certificates
// of the authorities that it trusts, and any of their lists of revoked certificates.
#pragma once

#include <openssl/x509.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batching/common/system/descriptor.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/fleet/transport.h"
#include "batching/keys/claims.h"
#include "batching/keys/file_stamp.h"

namespace gpussl::fleet {

using CertificatePtr = OsslPtr<X509, X509_free>;
using CrlPtr = OsslPtr<X509_CRL, X509_CRL_free>;

inline constexpr size_t kLargestIdentity = 4 << 20;

// A name is safe in USER@HOST, in a path, on a terminal and in a metric's label.
[[nodiscard]] bool IsHostName(std::string_view name);
inline constexpr const char* kHostNameRule =
    "a host's name has up to 253 letters, digits, dots, hyphens and underscores, and begins with a "
    "letter or a digit";

// These skip blocks of other kinds, and throw std::invalid_argument if one is damaged.
[[nodiscard]] std::vector<CertificatePtr> CertificatesIn(std::string_view pem);
[[nodiscard]] std::vector<CrlPtr> CrlsIn(std::string_view pem);
[[nodiscard]] std::string InPem(const X509& certificate);
[[nodiscard]] std::string InPem(const X509_CRL& crl);
[[nodiscard]] std::string InPem(const EVP_PKEY& key);

// NameIn returns the first DNS name, or else the common name. It may be any bytes.
[[nodiscard]] std::string NameIn(const X509& certificate);
// ExpiryOf is in seconds since 1970.
[[nodiscard]] int64_t ExpiryOf(const X509& certificate);
[[nodiscard]] bool IsRevoked(const X509& certificate, const X509_CRL& crl);

enum class Role : uint8_t { kRelay, kGateway };

// What an identity makes of a chain of certificates.
struct Judgement {
  std::string name;           // Printable, even if there is a problem.
  int64_t expires = 0;        // The first in the chain to do so.
  std::string problem;        // Of "it", or empty.
  bool is_authentic = false;  // A trusted authority vouches for it, or did until it was revoked.
};

// Any thread may use an Identity.
class Identity {
 public:
  // The constructor throws std::invalid_argument, which says what is wrong with "it". One that has
  // expired, or is for the other role, has a problem instead.
  explicit Identity(std::string_view file);
  Identity(const Identity&) = delete;
  Identity& operator=(const Identity&) = delete;
  ~Identity();

  [[nodiscard]] const Credentials& credentials() const { return credentials_; }
  // Judge takes the PEM of a peer that has that role, with its own certificate first. One of the
  // file's authorities must have issued that itself, so that a root's other branches count for
  // nothing.
  [[nodiscard]] Judgement Judge(std::string_view chain, Role role) const;
  [[nodiscard]] Judgement JudgeOwn(Role role) const { return Judge(credentials_.chain, role); }

 private:
  Credentials credentials_;
  OsslPtr<X509_STORE, X509_STORE_free> roots_;
  std::vector<CertificatePtr> intermediates_;
  std::vector<CrlPtr> crls_;
};

// Where claims on an identity's file are made, as on a held key's. `folder` is empty if it cannot
// be opened.
struct IdentityPlace {
  explicit IdentityPlace(const std::string& file);

  // IsFollowed says whether any IdentityFile obeys the file, and HasLaggard whether one obeys
  // something else than the file now has. They throw std::system_error.
  [[nodiscard]] bool IsFollowed() const;
  [[nodiscard]] bool HasLaggard() const;

  std::string path, name;  // The folder's, and the file's in it.
  Descriptor folder;
};

// An IdentityFile follows its path. It has a claim on the edition that is in force, so that a
// command that has replaced the file can wait until that is obeyed. One thread at a time may use
// it.
class IdentityFile {
 public:
  // The constructor throws std::runtime_error with the cause.
  IdentityFile(std::string path, Role role);

  [[nodiscard]] const std::shared_ptr<const Identity>& identity() const { return identity_; }
  // Follow calls `obey` if the file has another identity. If it has none, or one that would not
  // work where the last one does, the last one stays.
  void Follow(const std::function<void()>& obey);
  // Describe fills in the identity's name and expiry, and says what is wrong with it.
  void Describe(FleetEnd& end) const;
  // problem is that of the identity in force, as of the last second.
  [[nodiscard]] const std::string& problem() const { return own_.problem; }
  [[nodiscard]] int64_t expires() const { return own_.expires; }

 private:
  // Read returns the folder, with a claim on what was read. It throws std::runtime_error.
  [[nodiscard]] Descriptor Read();

  const std::string path_;
  const Role role_;
  // Of what was last tried, once that can no longer change unseen.
  std::optional<FileStamp> stamp_;
  std::optional<Edition> edition_;
  Descriptor claim_;
  std::shared_ptr<const Identity> identity_;
  Judgement own_;
  Time judged_;
  std::string why_unread_;
};

}  // namespace gpussl::fleet
