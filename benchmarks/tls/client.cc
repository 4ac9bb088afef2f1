#include "benchmarks/tls/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>

#include "batching/common/system/descriptor.h"
#include "batching/common/system/ossl_ptr.h"

namespace gpussl::test {
namespace {

using SslCtxPtr = OsslPtr<SSL_CTX, SSL_CTX_free>;

SslCtxPtr MakeContext(const std::string& protocol) {
  if (protocol != "tls13" && protocol != "ecdhe" && protocol != "rsa") {
    throw std::invalid_argument("the protocol must be tls13, ecdhe or rsa");
  }
  SslCtxPtr context(SSL_CTX_new(TLS_client_method()));
  const int version = protocol == "tls13" ? TLS1_3_VERSION : TLS1_2_VERSION;
  SSL_CTX_set_min_proto_version(context.get(), version);
  SSL_CTX_set_max_proto_version(context.get(), version);
  SSL_CTX_set_security_level(context.get(), 1);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET);
  SSL_CTX_set1_groups_list(context.get(), "X25519:P-256");
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_cipher_list(context.get(), protocol == "rsa" ? "AES128-SHA" : "ECDHE+AES128+AESGCM");
  return context;
}

// A Connection makes a handshake, sends one request and reads the response. The
// certificate's chain is not checked, but the server's signature is.
class Connection {
 public:
  enum class Progress : uint8_t { kWaiting, kDone, kFailed };

  Connection(SSL_CTX* context, const LoadPlan& plan, Time due)
      : file_bytes_(plan.file_bytes),
        due_(due),
        socket_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket"),
        ssl_(SSL_new(context)) {
    // Closing with a reset leaves no port in TIME_WAIT.
    const linger reset = {.l_onoff = 1, .l_linger = 0};
    const int on = 1;
    setsockopt(fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    const sockaddr_in address = {AF_INET, htons(plan.port), {htonl(INADDR_LOOPBACK)}};
    // A failure shows in the handshake.
    [[maybe_unused]] const int started =
        connect(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
    SSL_set_fd(ssl_.get(), fd());
    SSL_set_connect_state(ssl_.get());
  }

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] Time due() const { return due_; }
  [[nodiscard]] const char* stage() const { return SSL_state_string_long(ssl_.get()); }

  Progress Advance() {
    if (!sent_) {
      const std::string request = "GET /" + (file_bytes_ != 0 ? std::to_string(file_bytes_) : "") +
                                  " HTTP/1.1\r\nHost: localhost\r\n\r\n";
      SSL_set_mode(ssl_.get(), SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
      const int written = SSL_write(ssl_.get(), request.data(), static_cast<int>(request.size()));
      if (written <= 0) return AfterError(written);
      sent_ = true;
    }
    std::array<char, 16384> buffer;
    while (!received_ || *received_ < file_bytes_) {
      const int size = SSL_read(ssl_.get(), buffer.data(), buffer.size());
      if (size <= 0) return AfterError(size);
      std::string_view part(buffer.data(), size);
      if (!received_) {
        if (!part.starts_with("HTTP/1.1 200")) return Progress::kFailed;
        part.remove_prefix(std::min(part.find("\r\n\r\n"), part.size() - 4) + 4);
      }
      received_ = received_.value_or(0) + part.size();
    }
    return Progress::kDone;
  }

 private:
  [[nodiscard]] Progress AfterError(int result) const {
    const int error = SSL_get_error(ssl_.get(), result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? Progress::kWaiting
                                                                         : Progress::kFailed;
  }

  const size_t file_bytes_;
  const Time due_;
  const Descriptor socket_;
  const OsslPtr<SSL, SSL_free> ssl_;
  bool sent_ = false;
  std::optional<size_t> received_;  // Of the body, once the header is in.
};

class Load {
 public:
  Load(const LoadPlan& plan, Tally& tally)
      : plan_(plan), tally_(tally), context_(MakeContext(plan.protocol)), random_(getpid()) {}

  void Run() {
    Time next_arrival = plan_.rate > 0 ? Clock::now() + Gap() : Time::max();
    Time next_sweep;
    for (Time now = Clock::now();; now = Clock::now()) {
      const bool starting = now < plan_.closes && !tally_.stop;
      if (!starting && connections_.empty()) return;
      if (!starting) next_arrival = Time::max();
      for (; next_arrival <= now; next_arrival += Gap()) Start(next_arrival);
      while (starting && std::ssize(connections_) < plan_.connections) Start(Clock::now());
      if (now >= next_sweep) {
        FailOverdue(now);
        next_sweep = now + 100ms;
      }
      Poll(std::min(next_arrival, next_sweep) - Clock::now());
    }
  }

 private:
  Duration Gap() {
    return Duration(static_cast<int64_t>(1e9 * std::exponential_distribution(plan_.rate)(random_)));
  }

  void Start(Time due) {
    auto connection = std::make_unique<Connection>(context_.get(), plan_, due);
    const int fd = connection->fd();
    epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.fd = fd}};
    if (epoll_ctl(poller_.get(), EPOLL_CTL_ADD, fd, &event) != 0) ThrowErrno("epoll_ctl");
    connections_[fd] = std::move(connection);
  }

  void Poll(Duration limit) {
    pollfd poller = {.fd = poller_.get(), .events = POLLIN};
    const timespec timeout = ToTimespec(std::max(limit, 0ns));
    if (ppoll(&poller, 1, &timeout, nullptr) != 1) return;
    std::array<epoll_event, 4> events;  // Few at a time, so that new connections start on time.
    const int ready = epoll_wait(poller_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events).first(std::max(ready, 0))) {
      const int fd = event.data.fd;
      Connection& connection = *connections_.at(fd);
      errno = 0;
      const Connection::Progress progress = connection.Advance();
      if (progress == Connection::Progress::kWaiting) continue;
      if (progress == Connection::Progress::kDone) {
        Record(connection);
      } else {
        Fail(connection, std::strerror(errno));
      }
      connections_.erase(fd);
    }
  }

  void Record(const Connection& connection) {
    ++tally_.completed;
    const Time now = Clock::now();
    // An open loop times what was due in the window, so that late answers are not left out.
    const Time counted_at = plan_.rate > 0 ? connection.due() : now;
    if (counted_at < plan_.opens || counted_at >= plan_.closes) return;
    if (const uint64_t place = tally_.samples++; place < Tally::kMaxSamples) {
      tally_.latency_ms[place] =
          std::chrono::duration<float, std::milli>(now - connection.due()).count();
    }
  }

  void Fail(const Connection& connection, const char* cause) {
    if (tally_.failed++ < 5) {
      std::fprintf(stderr, "tls_load: failed at \"%s\": %s\n", connection.stage(), cause);
      ERR_print_errors_fp(stderr);
    }
    ERR_clear_error();
  }

  void FailOverdue(Time now) {
    std::erase_if(connections_, [&](const auto& entry) {
      if (now - entry.second->due() < plan_.timeout) return false;
      Fail(*entry.second, "timed out");
      return true;
    });
  }

  const LoadPlan& plan_;
  Tally& tally_;
  const SslCtxPtr context_;
  const Descriptor poller_{epoll_create1(0), "epoll_create1"};
  std::mt19937_64 random_;
  std::map<int, std::unique_ptr<Connection>> connections_;
};

}  // namespace

void RunLoad(const LoadPlan& plan, Tally& tally) { Load(plan, tally).Run(); }

}  // namespace gpussl::test
