#include "batching/common/system/alarm.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

namespace gpussl {
namespace {

bool SetTimer(int fd, Duration since_epoch) {
  const itimerspec setting = {.it_interval = {}, .it_value = ToTimespec(since_epoch)};
  return timerfd_settime(fd, TFD_TIMER_ABSTIME, &setting, nullptr) == 0;
}

}  // namespace

Alarm::Alarm() {
  timer_.Hold(Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)));
}

bool Alarm::Set(Time deadline) const { return SetTimer(fd(), deadline.time_since_epoch()); }

void Alarm::Clear() const { SetTimer(fd(), 0ns); }

bool Alarm::IsRinging() const {
  pollfd entry = {.fd = fd(), .events = POLLIN};
  return poll(&entry, 1, 0) == 1;
}

void Alarm::Ring(int fd) {
  // TFD_IOC_SET_TICKS wakes the waiter directly, where a time in the past costs a timer interrupt.
  // Its header clashes with the C library's, and not every kernel has it.
  const uint64_t ticks = 1;
  if (ioctl(fd, _IOW('T', 0, uint64_t), &ticks) != 0) SetTimer(fd, 1ns);
}

bool Alarm::IsAlarm(int fd) {
  itimerspec setting = {};
  return timerfd_gettime(fd, &setting) == 0;
}

}  // namespace gpussl
