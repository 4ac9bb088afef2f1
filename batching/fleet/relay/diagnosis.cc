#include "batching/fleet/relay/diagnosis.h"

#include <netdb.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include "batching/common/system/errors_hidden.h"

namespace gpussl::fleet {
namespace {

Descriptor Connect(const std::string& host, const std::string& port, std::string& why_not) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    why_not = "cannot look up " + host + ": " + gai_strerror(error);
    return {};
  }
  const OsslPtr<addrinfo, freeaddrinfo> list(found);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Descriptor attempt(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience = {.tv_sec = 2};
    for (const int way : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      setsockopt(attempt.get(), SOL_SOCKET, way, &patience, sizeof(patience));
    }
    if (connect(attempt.get(), each->ai_addr, each->ai_addrlen) == 0) return attempt;
    why_not = errno == EINPROGRESS ? "it does not answer" : std::generic_category().message(errno);
  }
  return {};
}

}  // namespace

// The handshake shows the gateway's certificates. Nothing is sent after it.
std::string Diagnose(const std::string& address, const Identity& identity) {
  const ErrorsHidden hidden;
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  std::string why_not;
  const Descriptor connection = Connect(host, address.substr(colon + 1), why_not);
  if (!connection) return why_not;

  const OsslPtr<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
  const OsslPtr<SSL, SSL_free> tls(context ? SSL_new(context.get()) : nullptr);
  constexpr uint8_t kHttp2[] = {2, 'h', '2'};
  if (!tls || SSL_set_fd(tls.get(), connection.get()) != 1 ||
      SSL_set_alpn_protos(tls.get(), kHttp2, sizeof(kHttp2)) != 0) {
    return "";
  }
  // It stops before this side's certificate, whose lack the gateway would log as a fault.
  SSL_set_cert_cb(tls.get(), [](SSL*, void*) { return -1; }, nullptr);
  SSL_connect(tls.get());
  const STACK_OF(X509)* const shown = SSL_get_peer_cert_chain(tls.get());
  if (sk_X509_num(shown) <= 0) return "it makes no TLS handshake; it is no gateway, or is full";

  std::string chain;
  for (int i = 0; i < sk_X509_num(shown); ++i) chain += InPem(*sk_X509_value(shown, i));
  const Judgement gateway = identity.Judge(chain, Role::kGateway);
  if (!gateway.problem.empty()) return gateway.problem;
  X509* const certificate = sk_X509_value(shown, 0);
  if (X509_check_ip_asc(certificate, host.c_str(), 0) != 1 &&
      X509_check_host(certificate, host.data(), host.size(), 0, nullptr) != 1) {
    return "its certificate is for " + gateway.name + ", and not for " + host +
           "; see gpussl fleet renew --name";
  }
  const Judgement own = identity.JudgeOwn(Role::kRelay);
  if (!own.problem.empty()) return "it refuses this host's identity: " + own.problem;
  return "it does not accept this host's identity; gpussl status on its host says why";
}

}  // namespace gpussl::fleet
