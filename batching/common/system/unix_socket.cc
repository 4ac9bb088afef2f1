#include "batching/common/system/unix_socket.h"

#include <poll.h>

#include <algorithm>
#include <cstring>

namespace gpussl {
namespace {

constexpr size_t kMaxFiles = 5;

struct ControlBuffer {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(kMaxFiles * sizeof(int))];
};

Descriptor OpenAt(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  const bool abstract = path.starts_with('\0');
  if (path.size() > kMaxSocketPath + (abstract ? 1 : 0)) {
    errno = ENAMETOOLONG;
    return {};
  }
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, path.size());
  Descriptor result(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!result) return {};
  const size_t size = abstract ? offsetof(sockaddr_un, sun_path) + path.size() : sizeof(address);
  if (attach(result.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return {};
  return result;
}

Packet Receive(int socket, std::span<std::byte> buffer, int flags, bool& lost_files) {
  iovec data = {buffer.data(), buffer.size()};
  ControlBuffer control = {};
  msghdr message = {.msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = control.bytes,
                    .msg_controllen = sizeof(control.bytes)};
  const ssize_t size =
      recvmsg(socket, &message, flags | MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
  if (size < 0) {
    return {errno == EAGAIN || errno == EINTR ? Packet::Kind::kNoneYet : Packet::Kind::kClosed};
  }

  Packet packet = {size == 0 ? Packet::Kind::kClosed : Packet::Kind::kData,
                   static_cast<size_t>(size)};
  lost_files = (message.msg_flags & MSG_CTRUNC) != 0;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET) continue;
    if (header->cmsg_type == SCM_CREDENTIALS) {
      std::memcpy(&packet.sender.emplace(), CMSG_DATA(header), sizeof(ucred));
    }
    if (header->cmsg_type != SCM_RIGHTS) continue;
    for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= header->cmsg_len; ++i) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + i * sizeof(int), sizeof(int));
      packet.files.emplace_back(fd);
    }
  }
  return packet;
}

}  // namespace

Descriptor ConnectTo(const std::string& path) { return OpenAt(path, connect); }

Descriptor ListenOn(const std::string& path) {
  Descriptor result = OpenAt(path, bind);
  if (!result || listen(result.get(), SOMAXCONN) != 0) return {};
  return result;
}

ucred PeerOf(const Descriptor& socket) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    ThrowErrno("identifying a socket's peer");
  }
  return peer;
}

bool SendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> files,
                const ucred* sender) {
  iovec data = {const_cast<std::byte*>(bytes.data()), bytes.size()};
  ControlBuffer control = {};
  msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  const auto attach = [&](int type, std::span<const std::byte> content) {
    auto* const header = new (control.bytes + message.msg_controllen)
        cmsghdr{CMSG_LEN(content.size()), SOL_SOCKET, type};
    std::memcpy(CMSG_DATA(header), content.data(), content.size());
    message.msg_control = control.bytes;
    message.msg_controllen += CMSG_SPACE(content.size());
  };
  if (sender != nullptr) attach(SCM_CREDENTIALS, std::as_bytes(std::span(sender, 1)));
  if (!files.empty()) {
    attach(SCM_RIGHTS, std::as_bytes(files.first(std::min(files.size(), kMaxFiles))));
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

Packet ReceivePacket(int socket, std::span<std::byte> buffer) {
  bool lost_files = false;
  return Receive(socket, buffer, 0, lost_files);
}

Packet ScreenPacket(int socket, std::span<std::byte> buffer, bool (*is_harmless)(int fd)) {
  bool lost_files = false;
  Packet packet = Receive(socket, buffer, MSG_PEEK, lost_files);
  if (packet.kind != Packet::Kind::kData) return packet;
  if (lost_files) {
    packet.kind = packet.files.empty() ? Packet::Kind::kNoRoom : Packet::Kind::kRefused;
  } else if (!std::ranges::all_of(packet.files, is_harmless, &Descriptor::get)) {
    packet.kind = Packet::Kind::kRefused;
  } else if (recv(socket, nullptr, 0, MSG_DONTWAIT) < 0) {
    packet.kind = Packet::Kind::kClosed;
  }
  return packet;
}

bool AwaitReadable(int socket, Duration timeout) {
  pollfd entry = {.fd = socket, .events = POLLIN};
  const Time deadline = Clock::now() + timeout;
  for (;;) {
    const timespec left = ToTimespec(std::max<Duration>(deadline - Clock::now(), 0ns));
    const int ready = ppoll(&entry, 1, &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready == 1;
  }
}

}  // namespace gpussl
