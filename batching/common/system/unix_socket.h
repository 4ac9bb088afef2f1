// Packets and descriptors over Unix sockets. Nothing here blocks unless it says so.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"

namespace gpussl {

inline constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

// AbstractNameOf gives a socket's absolute path a second name, which is visible from a chroot and
// has no permissions.
inline std::string AbstractNameOf(const std::string& path) { return '\0' + path; }

// These two take either kind of name. They return an empty descriptor, with errno set, on failure.
Descriptor ConnectTo(const std::string& path);
Descriptor ListenOn(const std::string& path);

// PeerOf returns the process at the other end, as the kernel vouches for it.
ucred PeerOf(const Descriptor& socket);

// SendPacket returns false, with errno set, if nothing was sent. Linux tells a receiver who asks
// the sender's real ids, or those of `sender` if they are its own.
bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> files = {},
                const ucred* sender = nullptr);

template <typename Message>
bool SendMessage(int socket, const Message& message, std::span<const int> files = {},
                 const ucred* sender = nullptr) {
  return SendPacket(socket, std::as_bytes(std::span(&message, 1)), files, sender);
}

struct Packet {
  enum class Kind : uint8_t { kData, kNoneYet, kClosed, kRefused, kNoRoom };
  Kind kind = Kind::kClosed;
  size_t size = 0;  // As sent. It may exceed the buffer.
  std::vector<Descriptor> files;
  std::optional<ucred> sender;  // On a socket that has SO_PASSCRED.
};

Packet ReceivePacket(int socket, std::span<std::byte> buffer);

template <typename Message>
Packet ReceiveMessage(int socket, Message& message) {
  return ReceivePacket(socket, std::as_writable_bytes(std::span(&message, 1)));
}

// Closing some files blocks, such as a lingering TCP socket, and the kernel closes those of a
// packet that find no room. So ScreenPacket takes a packet only if all its files arrive and
// `is_harmless`. One that is kRefused, or for whose files there is kNoRoom, stays in the socket:
// leave the closing of both to a thread that may wait.
Packet ScreenPacket(int socket, std::span<std::byte> buffer, bool (*is_harmless)(int fd));

template <typename Message>
Packet ScreenMessage(int socket, Message& message, bool (*is_harmless)(int fd)) {
  return ScreenPacket(socket, std::as_writable_bytes(std::span(&message, 1)), is_harmless);
}

// AwaitReadable sleeps until there is a packet or a hang-up, or until `timeout` has passed.
bool AwaitReadable(int socket, Duration timeout);

}  // namespace gpussl
