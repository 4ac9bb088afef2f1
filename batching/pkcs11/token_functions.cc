// The functions for the library, its slot and its sessions.
#include <algorithm>

#include "batching/pkcs11/functions.h"
#include "batching/pkcs11/library.h"

namespace gpussl::pkcs11 {
namespace {

constexpr std::string_view kName = "gpussl";
constexpr std::string_view kDescription = "Keys of the gpussl daemon";
constexpr CK_VERSION kVersion = {GPUSSL_VERSION_MAJOR, GPUSSL_VERSION_MINOR};
constexpr CK_ULONG kLongestPin = 255;

// PKCS#11's texts are padded with spaces, and have no zero at their end.
void Write(std::string_view text, std::span<uint8_t> field) {
  std::ranges::fill(field, ' ');
  std::ranges::copy(text.substr(0, field.size()), field.begin());
}

// A slot's description is short, and what is wrong comes after the socket's path.
std::string Shortened(std::string text, size_t most) {
  constexpr std::string_view kGap = "...";
  constexpr size_t kHead = 28;
  if (text.size() > most) text.replace(kHead, text.size() - most + kGap.size(), kGap);
  return text;
}

}  // namespace

CK_RV Initialize(void* arguments) {
  CK_C_INITIALIZE_ARGS given = {};
  if (arguments != nullptr) given = *static_cast<const CK_C_INITIALIZE_ARGS*>(arguments);
  const bool has_locks = given.CreateMutex != nullptr;
  Require(given.pReserved == nullptr && has_locks == (given.DestroyMutex != nullptr) &&
              has_locks == (given.LockMutex != nullptr) &&
              has_locks == (given.UnlockMutex != nullptr),
          CKR_ARGUMENTS_BAD);
  Require(!has_locks || (given.flags & CKF_OS_LOCKING_OK) != 0, CKR_CANT_LOCK);
  Library::Current().Initialize((given.flags & CKF_LIBRARY_CANT_CREATE_OS_THREADS) == 0);
  return CKR_OK;
}

CK_RV Finalize(void* unused) {
  Require(unused == nullptr, CKR_ARGUMENTS_BAD);
  Library::Current().Finalize();
  return CKR_OK;
}

CK_RV GetInfo(CK_VERSION version, CK_INFO* info) {
  std::ignore = Library::Current().TokenAt(kTheSlot);
  ValueAt(info) = {.cryptokiVersion = version, .libraryVersion = kVersion};
  Write(kName, info->manufacturerID);
  Write(kDescription, info->libraryDescription);
  return CKR_OK;
}

CK_RV GetSlotList(CK_BBOOL needs_token, CK_SLOT_ID* slots, CK_ULONG* length) {
  const std::shared_ptr<Token> token = Library::Current().TokenAt(kTheSlot);
  Output output(slots, length);
  const bool is_listed = needs_token == CK_FALSE || token->WhyAbsent().empty();
  output.Put({&kTheSlot, is_listed ? 1U : 0U});
  return output.code();
}

// The module may not print, so this is where a user learns why there is no token.
CK_RV GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO* info) {
  const std::shared_ptr<Token> token = Library::Current().TokenAt(slot);
  ValueAt(info) = {.flags = CKF_REMOVABLE_DEVICE, .firmwareVersion = kVersion};
  const std::string why_absent = token->WhyAbsent();
  if (why_absent.empty()) info->flags |= CKF_TOKEN_PRESENT;
  Write(why_absent.empty() ? kDescription : Shortened(why_absent, sizeof(info->slotDescription)),
        info->slotDescription);
  Write(kName, info->manufacturerID);
  return CKR_OK;
}

// Linux has told the daemon who the caller is, which is a protected path to programs: they need not
// ask for a PIN.
CK_RV GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO* info) {
  std::ignore = Library::Current().PresentTokenAt(slot);
  const Library::SessionCounts sessions = Library::Current().CountSessions();
  ValueAt(info) = {.flags = CKF_TOKEN_INITIALIZED | CKF_WRITE_PROTECTED | CKF_USER_PIN_INITIALIZED |
                            CKF_PROTECTED_AUTHENTICATION_PATH,
                   .ulMaxSessionCount = CK_EFFECTIVELY_INFINITE,
                   .ulSessionCount = sessions.all,
                   .ulMaxRwSessionCount = CK_EFFECTIVELY_INFINITE,
                   .ulRwSessionCount = sessions.writing,
                   .ulMaxPinLen = kLongestPin,
                   .ulTotalPublicMemory = CK_UNAVAILABLE_INFORMATION,
                   .ulFreePublicMemory = CK_UNAVAILABLE_INFORMATION,
                   .ulTotalPrivateMemory = CK_UNAVAILABLE_INFORMATION,
                   .ulFreePrivateMemory = CK_UNAVAILABLE_INFORMATION,
                   .firmwareVersion = kVersion};
  Write(kName, info->label);
  Write(kName, info->manufacturerID);
  Write(kName, info->model);
  Write("1", info->serialNumber);
  Write("", info->utcTime);
  return CKR_OK;
}

CK_RV GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE* types, CK_ULONG* length) {
  std::ignore = Library::Current().PresentTokenAt(slot);
  Output output(types, length);
  if (output.Reserve(Mechanisms().size())) {
    std::ranges::transform(Mechanisms(), types, &Mechanism::type);
  }
  return output.code();
}

CK_RV GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO* info) {
  std::ignore = Library::Current().PresentTokenAt(slot);
  ValueAt(info) = MechanismOf(type).Info();
  return CKR_OK;
}

CK_RV InitToken(CK_SLOT_ID slot, CK_BYTE* /*pin*/, CK_ULONG /*pin_length*/, CK_BYTE* /*label*/) {
  std::ignore = Library::Current().PresentTokenAt(slot);
  return CKR_TOKEN_WRITE_PROTECTED;
}

// Many programs that only sign ask for a session that may write. They get one, and it is their
// writing that is refused.
CK_RV OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, void* /*application*/, CK_NOTIFY /*notify*/,
                  CK_SESSION_HANDLE* handle) {
  std::ignore = Library::Current().TokenAt(slot);
  Require((flags & CKF_SERIAL_SESSION) != 0, CKR_SESSION_PARALLEL_NOT_SUPPORTED);
  CK_SESSION_HANDLE& opened = ValueAt(handle);
  opened = Library::Current().Open(slot, flags & (CKF_SERIAL_SESSION | CKF_RW_SESSION));
  return CKR_OK;
}

CK_RV CloseSession(CK_SESSION_HANDLE handle) {
  Library::Current().Close(handle);
  return CKR_OK;
}

CK_RV CloseAllSessions(CK_SLOT_ID slot) {
  std::ignore = Library::Current().TokenAt(slot);
  Library::Current().CloseAll();
  return CKR_OK;
}

CK_RV GetSessionInfo(CK_SESSION_HANDLE handle, CK_SESSION_INFO* info) {
  const CK_FLAGS flags = Library::Current().SessionAt(handle)->flags;
  const bool writes = (flags & CKF_RW_SESSION) != 0;
  const CK_STATE as_user = writes ? CKS_RW_USER_FUNCTIONS : CKS_RO_USER_FUNCTIONS;
  const CK_STATE as_anyone = writes ? CKS_RW_PUBLIC_SESSION : CKS_RO_PUBLIC_SESSION;
  ValueAt(info) = {kTheSlot, Library::Current().is_logged_in ? as_user : as_anyone, flags};
  return CKR_OK;
}

CK_RV Login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_BYTE* /*pin*/,
            CK_ULONG /*pin_length*/) {
  const LockedSession session(handle);
  if (user == CKU_CONTEXT_SPECIFIC) {
    return session->signing || session->decryption ? CKR_OK : CKR_OPERATION_NOT_INITIALIZED;
  }
  Require(user == CKU_USER, CKR_USER_TYPE_INVALID);
  return Library::Current().is_logged_in.exchange(true) ? CKR_USER_ALREADY_LOGGED_IN : CKR_OK;
}

CK_RV LoginUser(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_BYTE* pin, CK_ULONG pin_length,
                CK_BYTE* /*name*/, CK_ULONG /*name_length*/) {
  return Login(handle, user, pin, pin_length);
}

CK_RV Logout(CK_SESSION_HANDLE handle) {
  std::ignore = Library::Current().SessionAt(handle);
  return Library::Current().is_logged_in.exchange(false) ? CKR_OK : CKR_USER_NOT_LOGGED_IN;
}

}  // namespace gpussl::pkcs11
