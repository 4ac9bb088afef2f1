#include "batching/fleet/gateway/doorway.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "batching/calls/daemon/process_setup.h"
#include "batching/common/system/ossl_ptr.h"

namespace gpussl::fleet {
namespace {

constexpr Duration kPatienceWithAStranger = 10s;
constexpr Duration kTimeToLearnWhy = 500ms;
// One source may open 1,024 connections at once, and then 100 a second.
constexpr Duration kPriceOfAConnection = 10ms;
constexpr int kBurst = 1024;
constexpr int kAcceptedAtOnce = 64;
constexpr int kOwnDescriptors = 128;

struct Origin {
  std::string peer;    // As gRPC names it.
  std::string source;  // The address or, with IPv6, its network.
  uint16_t port;
};

Origin OriginOf(const sockaddr_storage& address) {
  const auto text = [](int family, const void* bytes) {
    char words[INET6_ADDRSTRLEN] = {};
    inet_ntop(family, bytes, words, sizeof(words));
    return std::string(words);
  };
  const auto& four = reinterpret_cast<const sockaddr_in&>(address);
  const auto& six = reinterpret_cast<const sockaddr_in6&>(address);
  const bool is_four = address.ss_family == AF_INET;
  const uint16_t port = ntohs(is_four ? four.sin_port : six.sin6_port);
  const std::string suffix = ':' + std::to_string(port);
  if (is_four || IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
    const std::string host =
        is_four ? text(AF_INET, &four.sin_addr) : text(AF_INET, &six.sin6_addr.s6_addr[12]);
    return {host + suffix, host, port};
  }
  in6_addr network = six.sin6_addr;
  std::memset(&network.s6_addr[8], 0, 8);
  const std::string host = text(AF_INET6, &six.sin6_addr);
  return {"[" + host + "]" + suffix, text(AF_INET6, &network), port};
}

void Enable(const Descriptor& socket, int level, int option) {
  const int yes = 1;
  setsockopt(socket.get(), level, option, &yes, sizeof(yes));
}

// gRPC and the doorway each have a descriptor for a connection.
size_t RoomForConnections() {
  return std::clamp<size_t>(std::max(DescriptorsForOneUser() - kOwnDescriptors, 1), 1,
                            kMostConnections);
}

}  // namespace

Doorway::Doorway(const std::string& host, uint16_t port, Complaint complain)
    : complain_(std::move(complain)), most_connections_(RoomForConnections()) {
  const std::string prefix = (host.find(':') != std::string::npos ? "[" + host + "]" : host) + ":";
  const std::string doing = "cannot listen on " + prefix + std::to_string(port);
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(), "0", &hints, &found);
      error != 0) {
    throw std::runtime_error(doing + ": " + gai_strerror(error));
  }
  const OsslPtr<addrinfo, freeaddrinfo> list(found);
  int cause = EADDRNOTAVAIL;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Descriptor listener(socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    Enable(listener, SOL_SOCKET, SO_REUSEADDR);
    if (host.empty() && each->ai_family == AF_INET6) Enable(listener, IPPROTO_IPV6, IPV6_V6ONLY);
    sockaddr_storage own = {};
    socklen_t size = each->ai_addrlen;
    std::memcpy(&own, each->ai_addr, size);
    reinterpret_cast<sockaddr_in&>(own).sin_port = htons(port);  // IPv6 has it there too.
    auto* const address = reinterpret_cast<sockaddr*>(&own);
    if (!listener || bind(listener.get(), address, size) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
      // A host may lack one of the two protocols, and a name may be listed twice.
      cause = errno;
      if (!listener || cause == EADDRNOTAVAIL || !listeners_.empty()) continue;
      break;
    }
    getsockname(listener.get(), address, &size);
    port = OriginOf(own).port;
    listeners_.push_back(std::move(listener));
  }
  if (listeners_.empty()) throw std::system_error(cause, std::generic_category(), doing);
  address_ = prefix + std::to_string(port);
}

void Doorway::Watch(std::vector<pollfd>& watched) const {
  watched.push_back({hang_ups_.fd(), POLLIN});
  for (const Descriptor& listener : listeners_) {
    if (is_accepting_) watched.push_back({listener.get(), POLLIN});
  }
}

void Doorway::Attend(const Adopter& adopt, Time now) {
  hang_ups_.VisitReady([this](const Connection& each) { Forget(Find(each.peer), /*cuts=*/false); });
  for (const Descriptor& listener : listeners_) {
    for (int i = 0; i < kAcceptedAtOnce && is_accepting_; ++i) {
      sockaddr_storage address = {};
      socklen_t size = sizeof(address);
      Descriptor socket(accept4(listener.get(), reinterpret_cast<sockaddr*>(&address), &size,
                                SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket) {
        is_accepting_ = errno != EMFILE && errno != ENFILE && errno != ENOMEM;  // Until the tick.
        break;
      }
      Origin origin = OriginOf(address);
      if (!Admit(socket, std::move(origin.peer), std::move(origin.source), now)) continue;
      Enable(socket, IPPROTO_TCP, TCP_NODELAY);
      adopt(listener.get(), socket.Release());
    }
  }
}

bool Doorway::Admit(const Descriptor& socket, std::string peer, std::string source, Time now) {
  Time& paid_until = paid_until_[source];
  if (paid_until >= now + kBurst * kPriceOfAConnection) {
    complain_(source, "it opens over 100 connections a second");
    return false;
  }
  paid_until = std::max(paid_until, now) + kPriceOfAConnection;
  if (const std::shared_ptr<Connection> earlier = Find(peer)) Forget(earlier, /*cuts=*/true);
  if (connections_.size() >= most_connections_ && !MakeRoom()) {
    complain_(source, "the gateway has " + std::to_string(most_connections_) + " connections");
    return false;
  }

  const auto connection = std::make_shared<Connection>();
  connection->copy = Descriptor(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  connection->peer = peer;
  connection->source = std::move(source);
  connection->last_known = now;
  if (!hang_ups_.Add(connection->copy, EPOLLRDHUP, connection.get())) return false;
  const std::lock_guard lock(mutex_);
  connections_.emplace(std::move(peer), connection);
  return true;
}

// The source that has the most strangers loses its oldest, so it cannot lock the others out.
bool Doorway::MakeRoom() {
  struct Crowd {
    size_t size = 0;
    const std::shared_ptr<Connection>* oldest = nullptr;
  };
  std::map<std::string_view, Crowd> crowds;
  const Crowd* largest = nullptr;
  for (const auto& [peer, connection] : connections_) {
    if (connection->streams != 0) continue;
    Crowd& crowd = crowds[connection->source];
    if (crowd.size++ == 0 || connection->last_known < (*crowd.oldest)->last_known) {
      crowd.oldest = &connection;
    }
    if (largest == nullptr || crowd.size > largest->size) largest = &crowd;
  }
  if (largest == nullptr) return false;
  const std::shared_ptr<Connection> victim = *largest->oldest;
  complain_(victim->source, "the gateway is full, and it has opened no stream");
  Forget(victim, /*cuts=*/true);
  return true;
}

void Doorway::Forget(const std::shared_ptr<Connection>& connection, bool cuts) {
  if (cuts) shutdown(connection->copy.get(), SHUT_RDWR);
  hang_ups_.Remove(connection->copy);
  connection->copy = {};
  const std::lock_guard lock(mutex_);
  connections_.erase(connection->peer);
}

void Doorway::Tick(Time now) {
  is_accepting_ = true;
  std::erase_if(paid_until_, [now](const auto& each) { return each.second < now; });
  std::vector<std::shared_ptr<Connection>> overdue;
  for (const auto& [peer, connection] : connections_) {
    if (connection->streams != 0) connection->last_known = now;
    const Duration patience = connection->is_refused ? kTimeToLearnWhy : kPatienceWithAStranger;
    if (now - connection->last_known > patience) overdue.push_back(connection);
  }
  for (const std::shared_ptr<Connection>& connection : overdue) Forget(connection, /*cuts=*/true);
}

std::shared_ptr<Connection> Doorway::Find(const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(peer);
  return found != connections_.end() ? found->second : nullptr;
}

}  // namespace gpussl::fleet
