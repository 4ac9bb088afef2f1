// A libssl client and server, joined in memory.
#pragma once

#include <openssl/ssl.h>

#include <string>

#include "tests/support/streams.h"

namespace gpussl::test {

class TlsPair {
 public:
  enum Side : uint8_t { kClient, kServer };

  struct Suite {
    std::string name;  // Anonymous and with ECDH, so that it needs no key.
    int version = TLS1_2_VERSION;
    bool encrypt_then_mac = true;
  };

  // The constructor completes the handshake.
  TlsPair(const Context& client, const Context& server, const Suite& suite);

  // Send returns what goes on the wire, and Receive takes that.
  Bytes Send(Side side, const Bytes& data);
  std::optional<Bytes> Receive(Side side, const Bytes& wire);

  struct Keys {
    Bytes mac, aes;
  };
  // KeysOf returns those with which a side sends, under TLS 1.2.
  [[nodiscard]] Keys KeysOf(Side side, size_t aes_bytes) const;

 private:
  Bytes Drain(Side side);

  OsslPtr<SSL, SSL_free> ends_[2];
};

}  // namespace gpussl::test
