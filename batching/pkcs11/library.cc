#include "batching/pkcs11/library.h"

#include <pthread.h>

#include <algorithm>

#include "batching/common/system/say.h"

namespace gpussl::pkcs11 {
namespace {

std::atomic<Library*> current = nullptr;
[[maybe_unused]] std::atomic<const Library*> inherited = nullptr;  // So that it is no leak.
// It goes on through a fork and a new initialisation, so that an old handle is no new session's.
std::atomic<CK_SESSION_HANDLE> last_session = CK_INVALID_HANDLE;

void AfterForkInChild() {
  if (const Library* const parents = current.exchange(nullptr)) inherited = parents;
}

void RequireInitialized(const std::shared_ptr<Token>& token) {
  Require(token != nullptr, CKR_CRYPTOKI_NOT_INITIALIZED);
}

}  // namespace

Library& Library::Current() {
  Library* library = current;
  if (library != nullptr) return *library;
  static std::once_flag once;
  std::call_once(once, [] {
    KeepSilent();
    if (pthread_atfork(nullptr, nullptr, AfterForkInChild) != 0) throw std::bad_alloc();
  });
  auto fresh = std::make_unique<Library>();
  return current.compare_exchange_strong(library, fresh.get()) ? *fresh.release() : *library;
}

void Library::Initialize(bool may_start_threads) {
  const std::lock_guard lock(mutex_);
  Require(token_ == nullptr, CKR_CRYPTOKI_ALREADY_INITIALIZED);
  token_ = std::make_shared<Token>(may_start_threads);
}

void Library::Finalize() {
  const std::lock_guard lock(mutex_);
  RequireInitialized(token_);
  sessions_.clear();
  token_.reset();
  is_logged_in = false;
}

std::shared_ptr<Token> Library::TokenAt(CK_SLOT_ID slot) {
  const std::shared_lock lock(mutex_);
  RequireInitialized(token_);
  Require(slot == kTheSlot, CKR_SLOT_ID_INVALID);
  return token_;
}

std::shared_ptr<Token> Library::PresentTokenAt(CK_SLOT_ID slot) {
  std::shared_ptr<Token> token = TokenAt(slot);
  Require(token->WhyAbsent().empty(), CKR_TOKEN_NOT_PRESENT);
  return token;
}

CK_SESSION_HANDLE Library::Open(CK_SLOT_ID slot, CK_FLAGS flags) {
  const std::shared_ptr<TokenSession> session(new TokenSession{PresentTokenAt(slot), flags});
  const std::lock_guard lock(mutex_);
  Require(token_ == session->token, CKR_CRYPTOKI_NOT_INITIALIZED);
  return sessions_.emplace(++last_session, session).first->first;
}

std::shared_ptr<TokenSession> Library::SessionAt(CK_SESSION_HANDLE handle) {
  const std::shared_lock lock(mutex_);
  RequireInitialized(token_);
  const auto found = sessions_.find(handle);
  Require(found != sessions_.end(), CKR_SESSION_HANDLE_INVALID);
  return found->second;
}

void Library::Close(CK_SESSION_HANDLE handle) {
  const std::lock_guard lock(mutex_);
  RequireInitialized(token_);
  Require(sessions_.erase(handle) != 0, CKR_SESSION_HANDLE_INVALID);
  if (sessions_.empty()) is_logged_in = false;
}

void Library::CloseAll() {
  const std::lock_guard lock(mutex_);
  sessions_.clear();
  is_logged_in = false;
}

Library::SessionCounts Library::CountSessions() {
  const auto writes = [](const auto& each) { return (each.second->flags & CKF_RW_SESSION) != 0; };
  const std::shared_lock lock(mutex_);
  return {sessions_.size(), static_cast<CK_ULONG>(std::ranges::count_if(sessions_, writes))};
}

}  // namespace gpussl::pkcs11
