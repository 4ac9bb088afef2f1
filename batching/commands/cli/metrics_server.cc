#include "batching/commands/cli/metrics_server.h"

#include <stdexcept>

#include "batching/common/system/text.h"

#ifdef GPUSSL_HAVE_LIBEVENT
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>

#include <array>
#include <csignal>
#include <thread>
#include <vector>

#include "batching/commands/cli/commands.h"
#include "batching/common/system/descriptor.h"
#include "batching/common/system/event_log.h"
#include "batching/common/system/ossl_ptr.h"
#include "batching/common/system/say.h"
#endif

namespace gpussl::cli {

ListenAddress ParseListenAddress(std::string_view text, uint16_t usual_port) {
  text = Trim(text);
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto port =
      colon == std::string_view::npos ? std::nullopt : ParseNumber(text.substr(colon + 1));
  if (!port || *port > UINT16_MAX || (!bracketed && host.find(':') != std::string_view::npos)) {
    const std::string usual = std::to_string(usual_port);
    throw std::invalid_argument("give HOST:PORT, such as 127.0.0.1:" + usual +
                                " or [::1]:" + usual);
  }
  return {std::string(host), static_cast<uint16_t>(*port)};
}

#ifdef GPUSSL_HAVE_LIBEVENT
namespace {

constexpr int kPatienceSeconds = 10;  // With a silent visitor.
constexpr size_t kMostHeaderBytes = 16 << 10;

// A Source asks the daemon. Visitors need no right to the daemon's socket, so it bounds the share
// of the daemon's main thread that they can take, by reusing an answer that is still fresh.
class Source {
 public:
  explicit Source(std::string socket) : socket_(std::move(socket)) {}

  const std::string& Metrics() {
    constexpr int kRestsPerFetch = 9;
    const Time start = Clock::now();
    if (start < fresh_until_) return text_;
    text_ = Fetch();
    const Time end = Clock::now();
    fresh_until_ = end + std::min<Duration>(kRestsPerFetch * (end - start), 5s);
    FlushEvents(end);
    return text_;
  }

 private:
  std::string Fetch() {
    const std::string up =
        "# HELP gpussl_up Whether the daemon answered.\n# TYPE gpussl_up gauge\ngpussl_up ";
    try {
      std::string text = FetchStatus(socket_, Hello::Purpose::kStatusPrometheus) + up + "1\n";
      if (!std::exchange(answered_, true)) LogEvent("daemon", "the daemon answers again");
      return text;
    } catch (const std::runtime_error& error) {
      if (std::exchange(answered_, false)) LogEvent("daemon", error.what());
      return up + "0\n";
    }
  }

  const std::string socket_;
  std::string text_;
  Time fresh_until_;
  bool answered_ = true;
};

void Reply(evhttp_request* request, int code, const char* reason, std::string_view text) {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
    evbuffer_add(evhttp_request_get_output_buffer(request), text.data(), text.size());
  }
  evhttp_send_reply(request, code, reason, nullptr);
}

void Answer(evhttp_request* request, void* source) noexcept try {
  const char* const path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  if (path == nullptr || std::string_view(path) != "/metrics") {
    return Reply(request, HTTP_NOTFOUND, "Not Found", "gpussl serves only /metrics.\n");
  }
  Reply(request, HTTP_OK, "OK", static_cast<Source*>(source)->Metrics());
} catch (const std::exception&) {
  evhttp_send_error(request, HTTP_INTERNAL, nullptr);
}

// The connection that could not be accepted is still there, so without a pause the loop would spin.
void RestAfterFailedAccept(evconnlistener* /*listener*/, void* /*unused*/) noexcept try {
  LogEvent("accept", "cannot accept a connection: " + std::generic_category().message(errno));
  std::this_thread::sleep_for(100ms);
} catch (const std::exception&) {
  // A message for which there is no memory is lost.
}

std::string AddressOf(int socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  getnameinfo(reinterpret_cast<sockaddr*>(&address), size, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string name = host.data();
  return (address.ss_family == AF_INET6 ? '[' + name + ']' : name) + ':' + port.data();
}

// Listen takes each address that the host's name has, but for those that this machine lacks.
std::vector<std::string> Listen(const ListenAddress& address, event_base* loop, evhttp* server) {
  const std::string port = std::to_string(address.port);
  const std::string failure = "cannot listen on " + address.host + ':' + port;
  const addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.empty() ? nullptr : address.host.c_str(),
                                    port.c_str(), &hints, &found)) {
    throw std::runtime_error(failure + ": " + gai_strerror(error));
  }
  const OsslPtr<addrinfo, freeaddrinfo> list(found);

  std::vector<std::string> bound;
  for (const addrinfo* each = list.get(); each != nullptr; each = each->ai_next) {
    const bool beside_ipv4 = each->ai_family == AF_INET6 && list->ai_next != nullptr;
    const unsigned options = LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC |
                             (beside_ipv4 ? LEV_OPT_BIND_IPV6ONLY : 0);
    evconnlistener* const listener =
        evconnlistener_new_bind(loop, nullptr, nullptr, options, SOMAXCONN, each->ai_addr,
                                static_cast<int>(each->ai_addrlen));
    if (listener == nullptr) {
      // A hosts file may list one address twice.
      const bool ours = errno == EADDRINUSE && !bound.empty();
      if (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT || ours) continue;
      ThrowErrno(failure);
    }
    if (evhttp_bind_listener(server, listener) == nullptr) throw std::bad_alloc();
    evconnlistener_set_error_cb(listener, RestAfterFailedAccept);
    bound.push_back(AddressOf(evconnlistener_get_fd(listener)));
  }
  if (bound.empty()) ThrowErrno(failure);
  return bound;
}

OsslPtr<event, event_free> StopOn(int signal, event_base* loop) {
  const auto stop = [](int, int16_t, void* base) {
    event_base_loopbreak(static_cast<event_base*>(base));
  };
  OsslPtr<event, event_free> watch(evsignal_new(loop, signal, stop, loop));
  if (!watch || event_add(watch.get(), nullptr) != 0) ThrowErrno("cannot watch for signals");
  return watch;
}

}  // namespace

void ServeMetrics(const ListenAddress& address, const std::string& daemon_socket) {
  std::signal(SIGPIPE, SIG_IGN);
  Source source(daemon_socket);
  const OsslPtr<event_base, event_base_free> loop(event_base_new());
  const OsslPtr<evhttp, evhttp_free> server(loop ? evhttp_new(loop.get()) : nullptr);
  if (!server) ThrowErrno("cannot start the HTTP server");
  evhttp_set_allowed_methods(server.get(), EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_timeout(server.get(), kPatienceSeconds);
  evhttp_set_max_headers_size(server.get(), kMostHeaderBytes);
  evhttp_set_max_body_size(server.get(), 0);
  evhttp_set_gencb(server.get(), Answer, &source);

  const std::array stops = {StopOn(SIGTERM, loop.get()), StopOn(SIGINT, loop.get())};
  for (const std::string& each : Listen(address, loop.get(), server.get())) {
    Say("serving http://" + each + "/metrics");
  }
  if (event_base_dispatch(loop.get()) != 0) ThrowErrno("the HTTP server failed");
}
#else
void ServeMetrics(const ListenAddress& /*address*/, const std::string& /*daemon_socket*/) {
  throw std::runtime_error(
      "this gpussl was built without libevent, which --listen needs; install libevent-dev and "
      "build it again");
}
#endif

}  // namespace gpussl::cli
