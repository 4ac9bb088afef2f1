// Scopes that keep gpussl's system calls from showing in the program's thread.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>

namespace gpussl {

// Cancellation unwinds the stack, which a destructor or a noexcept function would turn into an
// abort. A request that arrives in this scope takes effect at the program's next cancellation
// point.
class CancellationHeld {
 public:
  CancellationHeld() { Hold(); }
  CancellationHeld(const CancellationHeld&) = delete;
  CancellationHeld& operator=(const CancellationHeld&) = delete;
  ~CancellationHeld() { Release(); }

  // These two go around a return to the program's own code, such as a job's pause.
  void Release() const { pthread_setcancelstate(before_, nullptr); }
  void Hold() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

// A Guest holds cancellation, and leaves errno as it found it.
class Guest : public CancellationHeld {
 public:
  Guest() = default;
  ~Guest() { SetErrno(errno_); }

 private:
  // A job may be resumed on another thread, whose errno has another address.
  [[gnu::noinline]] static void SetErrno(int value) { errno = value; }

  const int errno_ = errno;
};

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_ = {};
};

}  // namespace gpussl
