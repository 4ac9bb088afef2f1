// Streams of messages over gRPC. All that needs gRPC or protobuf is in a module, which is loaded
// only by a relay or a gateway, so every other command starts without their libraries.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "batching/common/system/clock.h"
#include "batching/fleet/messages.h"

namespace gpussl::fleet {

// All three are PEM.
struct Credentials {
  std::string key, chain, authorities;
};

// The status with which a gateway ends a stream.
enum class Ending : uint8_t { kFinished, kUnauthenticated, kExhausted, kInvalid, kStopping };

// Any thread may use a Stream. What it is asked after its end is ignored.
class Stream {
 public:
  virtual ~Stream() = default;

  // Read leads to one kMessage, and Write to one kWritten, unless the stream ends first. Each may
  // be called again only after that event.
  virtual void Read() = 0;
  virtual void Write(std::string message) = 0;
  // A gateway's peer is told why, once the write in progress is over.
  virtual void Close(Ending ending, const std::string& cause) = 0;
};

struct Event {
  enum class Kind : uint8_t {
    kOpened,
    kMessage,
    kWritten,
    kLastMessage,  // At a gateway: the peer will send no more.
    kClosed,
    kKicked,  // This one has no stream.
  };

  Kind kind;
  std::shared_ptr<Stream> stream;
  std::string bytes;  // The message, the cause of a relay's kClosed, or kOpened's chain in PEM.
  std::string peer;   // A visitor's address, as ADDRESS:PORT or [ADDRESS]:PORT.
};

class Poller {
 public:
  virtual ~Poller() = default;

  // Next is for one thread. A timeout of zero looks at the network once, and any other is rounded
  // up to milliseconds.
  [[nodiscard]] virtual std::optional<Event> Next(Duration timeout) = 0;
  // Any thread may call Kick.
  virtual void Kick() = 0;
};

// A relay's streams must be closed before their Dialler goes.
class Dialler : public Poller {
 public:
  // Dial makes a connection of its own. It leads to kOpened, or to kClosed.
  [[nodiscard]] virtual std::shared_ptr<Stream> Dial(const std::string& address,
                                                     const Credentials& credentials) = 0;
};

// A Server opens no port. It lasts until the process ends.
class Server {
 public:
  // Each stream's events come from one of these.
  [[nodiscard]] virtual Poller& poller(size_t index) = 0;
  // Adopt takes a connection that `listener` has accepted.
  virtual void Adopt(int listener, int connection) = 0;
  // New connections get these within a second.
  virtual void Renew(const Credentials& credentials) = 0;

 protected:
  ~Server() = default;
};

// A Vetter says whether a visitor with that chain in PEM may finish its TLS handshake. Any thread
// calls it.
using Vetter = std::function<bool(const std::string& chain)>;

struct Transport {
  const char* version;  // Of gpussl. It stays the first member.

  void (*log_to)(void (*sink)(std::string_view line));
  std::unique_ptr<Dialler> (*make_dialler)();
  Server* (*make_server)(const Credentials& credentials, Vetter vet, size_t pollers);

  std::string (*format_requests)(Requests&& requests);
  std::string (*format_answers)(Answers&& answers);
  // These return nothing unless the message is valid, and within the limits on counts.
  std::optional<Requests> (*parse_requests)(std::string_view bytes);
  std::optional<Answers> (*parse_answers)(std::string_view bytes);
};

inline constexpr const char* kTransportSymbol = "gpussl_transport";

// LoadTransport throws std::runtime_error, which says what to install. The first call changes the
// environment, so it must come before the process has a second thread.
[[nodiscard]] const Transport& LoadTransport();

}  // namespace gpussl::fleet
