#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/rsa.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <stdexcept>
#include <thread>

#include "batching/commands/cli/measure.h"
#include "batching/common/system/private_context.h"
#include "batching/schemes/private_key.h"

namespace gpussl {
namespace {

using SslPtr = OsslPtr<SSL, SSL_free>;

void Require(bool ok) {
  if (!ok) throw std::runtime_error("OpenSSL's default provider failed while it was being timed");
}

// Timed adds the CPU time of `work` to `spent`.
void Timed(Duration& spent, const auto& work) {
  const Duration start = ThreadCpuTime();
  work();
  spent += ThreadCpuTime() - start;
}

void Certify(SSL_CTX* context, EVP_PKEY* key) {
  const OsslPtr<X509, X509_free> certificate(X509_new_ex(PrivateContext(), nullptr));
  Require(certificate && X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0) != nullptr &&
          X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 0) != nullptr &&
          X509_set_pubkey(certificate.get(), key) == 1 &&
          X509_sign(certificate.get(), key, EVP_sha256()) > 0 &&
          SSL_CTX_use_cert_and_key(context, certificate.get(), key, nullptr, 1) == 1);
}

// Connect returns the client's end and the server's. They are TCP's on loopback, since the kernel's
// work is part of a connection's cost, or a Unix socket's where loopback is down.
std::array<Descriptor, 2> Connect(Duration& servers_time) {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  Descriptor client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  auto* const address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t size = sizeof(loopback);
  if (bind(listener.get(), address, size) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), address, &size) != 0 ||
      connect(client.get(), address, size) != 0) {
    int ends[2] = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) ThrowErrno("socketpair");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }
  Descriptor server;
  Timed(servers_time, [&] {
    server = Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
  });
  const linger reset = {.l_onoff = 1, .l_linger = 0};  // Leaves no port in TIME_WAIT.
  const int on = 1;
  for (const int end : {client.get(), server.get()}) {
    setsockopt(end, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  return {std::move(client), std::move(server)};
}

SslPtr OpenEnd(SSL_CTX* context, int fd, void (*set_role)(SSL*)) {
  SslPtr end(SSL_new(context));
  Require(end && BIO_socket_nbio(fd, 1) == 1 && SSL_set_fd(end.get(), fd) == 1);
  set_role(end.get());
  return end;
}

// Done is false for a call that has to wait for the other end.
bool Done(const SslPtr& end, int result) {
  Require(result > 0 || SSL_get_error(end.get(), result) == SSL_ERROR_WANT_READ);
  return result > 0;
}

}  // namespace

TimedSignatures::TimedSignatures(const Scheme& scheme) : key_(GenerateKey(scheme)) {
  if (scheme.input != InputKind::kBlock && scheme.input != InputKind::kDigest) return;
  context_.reset(EVP_PKEY_CTX_new_from_pkey(PrivateContext(), key_.get(), nullptr));
  Require(context_ && EVP_PKEY_sign_init(context_.get()) == 1);
}

Duration TimedSignatures::operator()() const {
  std::vector<uint8_t> signature(EVP_PKEY_get_size(key_.get()));
  size_t length = signature.size();
  const uint8_t input[32] = {};
  Duration spent = {};
  Timed(spent, [&] {
    if (context_) {
      Require(EVP_PKEY_sign(context_.get(), signature.data(), &length, input, sizeof(input)) == 1);
      return;
    }
    const MdCtxPtr whole(EVP_MD_CTX_new());
    Require(whole &&
            EVP_DigestSignInit_ex(whole.get(), nullptr, nullptr, PrivateContext(), nullptr,
                                  key_.get(), nullptr) == 1 &&
            EVP_DigestSign(whole.get(), signature.data(), &length, input, sizeof(input)) == 1);
  });
  return spent;
}

TimedConnections::TimedConnections()
    : servers_(SSL_CTX_new_ex(PrivateContext(), nullptr, TLS_server_method())),
      clients_(SSL_CTX_new_ex(PrivateContext(), nullptr, TLS_client_method())) {
  for (SSL_CTX* context : {servers_.get(), clients_.get()}) {
    // The host's configuration may prefer a group that costs ten times as much.
    Require(context != nullptr && SSL_CTX_set1_groups_list(context, "X25519") == 1 &&
            SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
            SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1);
  }
  SSL_CTX_set_session_cache_mode(servers_.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(servers_.get(), SSL_OP_NO_TICKET);
  const PkeyPtr key(EVP_PKEY_Q_keygen(PrivateContext(), nullptr, "EC", "P-256"));
  Require(key != nullptr);
  Certify(servers_.get(), key.get());
}

Duration TimedConnections::operator()(Duration wait) const {
  Duration spent = {};
  std::array<Descriptor, 2> sockets = Connect(spent);
  const SslPtr client = OpenEnd(clients_.get(), sockets[0].get(), SSL_set_connect_state);
  SslPtr server;
  Timed(spent, [&] { server = OpenEnd(servers_.get(), sockets[1].get(), SSL_set_accept_state); });
  char byte = 0;
  for (bool asked = false, answered = false; !answered;) {
    asked = asked || Done(client, SSL_write(client.get(), &byte, 1));
    pollfd ends[] = {{sockets[0].get(), POLLIN}, {sockets[1].get(), POLLIN}};
    Require(poll(ends, 2, 10'000) > 0);
    Timed(spent, [&] {
      answered = Done(server, SSL_read(server.get(), &byte, 1)) &&
                 Done(server, SSL_write(server.get(), &byte, 1));
      std::this_thread::sleep_for(std::exchange(wait, {}));
    });
  }
  Timed(spent, [&] {
    server.reset();
    sockets[1] = {};
  });
  return spent;
}

}  // namespace gpussl
