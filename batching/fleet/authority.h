// A fleet's private authority, in a folder:
//
//   authority.pem  its key and certificate
//   issued.pem     each certificate that it has given a host
//   revoked.pem    the list of those that are shut out, once there is one
//   gateway.pem    the gateways' identity, which has that list too
#pragma once

#include <string>
#include <vector>

#include "batching/fleet/identity.h"

namespace gpussl::fleet {

inline constexpr const char* kGatewayUser = "gpussl-gateway";

struct Member {
  std::string name;
  int64_t expires;
  bool is_revoked;
};

// One Authority at a time has its folder. The methods throw std::runtime_error with the cause.
class Authority {
 public:
  // `names` are those by which relays reach the gateways: host names, or IP addresses.
  static void Found(const std::string& folder, const std::vector<std::string>& names, int days);
  explicit Authority(const std::string& folder);

  [[nodiscard]] std::string gateway_file() const { return folder_ + "/gateway.pem"; }
  // Members has an entry for each certificate, oldest first.
  [[nodiscard]] std::vector<Member> Members() const;

  // These two return when the new certificate expires. With no names, the gateways keep theirs.
  int64_t RenewGateway(std::vector<std::string> names, int days) const;
  int64_t Invite(const std::string& name, const std::string& path, int days) const;
  // Revoke shuts out every identity that those hosts have been given so far.
  void Revoke(const std::vector<std::string>& names) const;

 private:
  Authority(const std::string& folder, bool is_new);

  [[nodiscard]] std::string ReadOwn(const std::string& file, bool may_be_absent = false) const;
  [[nodiscard]] CertificatePtr Issue(EVP_PKEY& key, const std::vector<std::string>& names,
                                     Role role, int days) const;
  void WriteGatewayFile(const Credentials& credentials) const;

  const std::string folder_;
  Descriptor lock_;
  PkeyPtr key_;
  CertificatePtr certificate_;
};

// IsGatewayName is true of a host's name and of an IP address.
[[nodiscard]] bool IsGatewayName(const std::string& name);

}  // namespace gpussl::fleet
