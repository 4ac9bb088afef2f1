#include "batching/calls/executors/session.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

#include "batching/common/system/alarm.h"

namespace gpussl {

Session::Session() : channel_(Sharing::kThisProcess, Access::kReadWrite) {}

Session::Session(Descriptor&& socket, const std::shared_ptr<UserShare>& share,
                 const cpu_set_t& cores, bool has_device)
    : share_(share),
      cores_(cores),
      session_(share, &UserShare::sessions),
      device_session_(share, &UserShare::device_sessions, has_device ? 1 : 0),
      descriptors_(share, &UserShare::descriptors, DescriptorsFor(has_device)),
      channel_(Sharing::kOtherProcesses, Access::kReadWrite) {
  const int yes = 1;
  if (setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &yes, sizeof(yes)) != 0) {
    ThrowErrno("asking for a client's credentials");
  }
  if (has_device) {
    doorbell_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
    int pair[2] = {};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
      ThrowErrno("socketpair");
    }
    alarms_ = Descriptor(pair[0]);
    clients_alarms_ = Descriptor(pair[1]);
  }
  socket_ = std::move(socket);
}

void Session::SetGrant(uint32_t handle, std::shared_ptr<const Grant> grant) {
  const std::lock_guard lock(mutex_);
  if (handle >= grants_.size()) grants_.resize(handle + 1);
  if (!grants_[handle]) ++grant_count_;
  grants_[handle] = std::move(grant);
}

std::shared_ptr<const Grant> Session::GrantOf(uint32_t handle) const {
  const std::lock_guard lock(mutex_);
  return handle < grants_.size() ? grants_[handle] : nullptr;
}

void Session::WriteAnswer(uint32_t index, Outcome outcome, std::span<const uint8_t> output) const {
  Slot& slot = channel_->slots[index];
  slot.outcome = outcome;
  slot.output_length = static_cast<uint32_t>(output.size());
  std::ranges::copy(output, channel_->DataOf(index, output.size()).begin());
}

void Session::HandBack(uint32_t index, int alarm) const {
  Slot& slot = channel_->slots[index];
  slot.answered_ns = ToNanos(Clock::now());
  if (alarm < 0) {
    // A caller that polls may have reused the slot by the second look, and then needs no waking.
    if (slot.state.exchange(kReturned) == kWaiting && slot.polling_on == 0) {
      FutexWakeAll(slot.state, channel_.sharing());
    }
    return;
  }
  // A caller that sees kRinging keeps its alarm open until it has rung.
  uint32_t waiting = kWaiting;
  if (slot.state.compare_exchange_strong(waiting, kRinging)) Alarm::Ring(alarm);
  slot.state.store(kReturned, std::memory_order_release);
}

void Session::End() {
  if (ended_.exchange(true) || !socket_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  if (alarms_) shutdown(alarms_.get(), SHUT_RDWR);
}

void Session::Keep(std::vector<Descriptor> files) {
  const std::lock_guard lock(mutex_);
  std::ranges::move(files, std::back_inserter(kept_files_));
}

}  // namespace gpussl
