// Packets and descriptors over Unix sockets. Nothing here blocks unless it says so.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

inline constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

// These two return an empty descriptor, with errno set, on failure.
Descriptor ConnectTo(const std::string& path);
Descriptor ListenOn(const std::string& path);

// PeerOf returns the process at the other end, as the kernel vouches for it.
ucred PeerOf(const Descriptor& socket);

// SendPacket returns false, with errno set, if nothing was sent.
bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> files = {});

template <typename Message>
bool SendMessage(int socket, const Message& message, std::span<const int> files = {}) {
  return SendPacket(socket, std::as_bytes(std::span(&message, 1)), files);
}

struct Packet {
  enum class Kind : uint8_t { kData, kNoneYet, kClosed };
  Kind kind = Kind::kClosed;
  size_t size = 0;  // As sent. It may exceed the buffer.
  std::vector<Descriptor> files;
};

Packet ReceivePacket(int socket, std::span<std::byte> buffer);

template <typename Message>
Packet ReceiveMessage(int socket, Message& message) {
  return ReceivePacket(socket, std::as_writable_bytes(std::span(&message, 1)));
}

// AwaitReadable sleeps until there is a packet or a hang-up, or until `timeout` has passed.
bool AwaitReadable(int socket, Duration timeout);

}  // namespace gpussl
