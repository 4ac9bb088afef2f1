// What a process has of the module between C_Initialize and C_Finalize: the token, and sessions.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "batching/pkcs11/operations.h"
#include "batching/pkcs11/token.h"

namespace gpussl::pkcs11 {

inline constexpr CK_SLOT_ID kTheSlot = 0;

// A program should give a session to one thread at a time. The mutex is for one that does not.
struct TokenSession {
  const std::shared_ptr<Token> token;
  const CK_FLAGS flags;

  std::mutex mutex;
  std::optional<std::vector<CK_OBJECT_HANDLE>> found;  // The last is the next to be told.
  std::optional<Digesting> digesting;
  std::optional<Signing> signing;
  std::optional<Decryption> decryption;
  std::optional<Encryption> encryption;
};

// A Library is never destroyed, since other threads may be in a call. A forked child leaves its
// parent's untouched, locks and all, and has one that is not initialised.
//
// Any thread may use it. Its methods throw Refusal.
class Library {
 public:
  struct SessionCounts {
    CK_ULONG all, writing;
  };

  static Library& Current();

  void Initialize(bool may_start_threads);
  void Finalize();
  // The first is for the slot, with or without its token.
  [[nodiscard]] std::shared_ptr<Token> TokenAt(CK_SLOT_ID slot);
  [[nodiscard]] std::shared_ptr<Token> PresentTokenAt(CK_SLOT_ID slot);

  [[nodiscard]] CK_SESSION_HANDLE Open(CK_SLOT_ID slot, CK_FLAGS flags);
  [[nodiscard]] std::shared_ptr<TokenSession> SessionAt(CK_SESSION_HANDLE handle);
  void Close(CK_SESSION_HANDLE handle);
  void CloseAll();
  [[nodiscard]] SessionCounts CountSessions();

  // A login changes only what the sessions say of themselves, and ends with the last of them.
  std::atomic<bool> is_logged_in = false;

 private:
  using Sessions = std::unordered_map<CK_SESSION_HANDLE, std::shared_ptr<TokenSession>>;

  std::shared_mutex mutex_;
  std::shared_ptr<Token> token_;  // Null unless it is initialised.
  Sessions sessions_;
};

// A LockedSession keeps other threads out of the session, and keeps it from being freed.
class LockedSession {
 public:
  explicit LockedSession(CK_SESSION_HANDLE handle)
      : session_(Library::Current().SessionAt(handle)), lock_(session_->mutex) {}

  TokenSession* operator->() const { return session_.get(); }
  TokenSession& operator*() const { return *session_; }

 private:
  const std::shared_ptr<TokenSession> session_;
  const std::lock_guard<std::mutex> lock_;
};

}  // namespace gpussl::pkcs11
