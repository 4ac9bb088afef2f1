// The module's three symbols, and the lists of functions that they give.
#include <algorithm>
#include <array>
#include <cstring>

#include "batching/common/system/guest.h"
#include "batching/pkcs11/functions.h"
#include "batching/pkcs11/library.h"

namespace gpussl::pkcs11 {

// Releases of p11-kit's header differ in which of these they declare, so the names are given here.
#pragma GCC visibility push(default)
CK_RV GetFunctionList(CK_FUNCTION_LIST** list) noexcept __asm__("C_GetFunctionList");
CK_RV GetInterfaceList(Interface* interfaces, CK_ULONG* length) noexcept
    __asm__("C_GetInterfaceList");
CK_RV GetInterface(const char* name, const CK_VERSION* version, const Interface** interface,
                   CK_FLAGS flags) noexcept __asm__("C_GetInterface");
#pragma GCC visibility pop

namespace {

// Guard calls `kFunction`, and turns any exception into a code.
template <auto kFunction, typename... Arguments>
CK_RV Guard(Arguments... arguments) noexcept {
  const Guest guest;
  try {
    return kFunction(arguments...);
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const std::bad_alloc&) {
    return CKR_HOST_MEMORY;
  } catch (...) {
    return CKR_FUNCTION_FAILED;
  }
}

template <CK_RV kCode>
CK_RV RefuseInLibrary() {
  std::ignore = Library::Current().TokenAt(kTheSlot);
  return kCode;
}

template <CK_RV kCode>
CK_RV RefuseInSession(CK_SESSION_HANDLE handle) {
  std::ignore = Library::Current().SessionAt(handle);
  return kCode;
}

template <typename... Arguments>
CK_RV NotOffered(Arguments... /*arguments*/) noexcept {
  return Guard<RefuseInLibrary<CKR_FUNCTION_NOT_SUPPORTED>>();
}

template <CK_RV kCode, typename... Arguments>
CK_RV Refuse(CK_SESSION_HANDLE handle, Arguments... /*arguments*/) noexcept {
  return Guard<RefuseInSession<kCode>>(handle);
}

constexpr CK_VERSION kVersion2 = {2, 40}, kVersion3 = {3, 0};

template <bool kIsVersion3>
CK_RV GetInfoOf(CK_INFO* info) {
  return GetInfo(kIsVersion3 ? kVersion3 : kVersion2, info);
}

// In version 2.40, to give no mechanism is a mistake.
template <bool kIsVersion3, auto kBegin, typename... Keys>
CK_RV GuardBeginning(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, Keys... keys) noexcept {
  if (kIsVersion3 || mechanism != nullptr) return Guard<kBegin>(handle, mechanism, keys...);
  return Refuse<CKR_ARGUMENTS_BAD>(handle);
}

template <bool kIsVersion3>
constexpr CK_FUNCTION_LIST kFunctions = {
    .version = kIsVersion3 ? kVersion3 : kVersion2,
    .C_Initialize = Guard<Initialize>,
    .C_Finalize = Guard<Finalize>,
    .C_GetInfo = Guard<GetInfoOf<kIsVersion3>>,
    .C_GetFunctionList = GetFunctionList,
    .C_GetSlotList = Guard<GetSlotList>,
    .C_GetSlotInfo = Guard<GetSlotInfo>,
    .C_GetTokenInfo = Guard<GetTokenInfo>,
    .C_GetMechanismList = Guard<GetMechanismList>,
    .C_GetMechanismInfo = Guard<GetMechanismInfo>,
    .C_InitToken = Guard<InitToken>,
    .C_InitPIN = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_SetPIN = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_OpenSession = Guard<OpenSession>,
    .C_CloseSession = Guard<CloseSession>,
    .C_CloseAllSessions = Guard<CloseAllSessions>,
    .C_GetSessionInfo = Guard<GetSessionInfo>,
    .C_GetOperationState = NotOffered,
    .C_SetOperationState = NotOffered,
    .C_Login = Guard<Login>,
    .C_Logout = Guard<Logout>,
    .C_CreateObject = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_CopyObject = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_DestroyObject = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_GetObjectSize = Guard<GetObjectSize>,
    .C_GetAttributeValue = Guard<GetAttributeValue>,
    .C_SetAttributeValue = Refuse<CKR_TOKEN_WRITE_PROTECTED>,
    .C_FindObjectsInit = Guard<FindObjectsInit>,
    .C_FindObjects = Guard<FindObjects>,
    .C_FindObjectsFinal = Guard<FindObjectsFinal>,
    .C_EncryptInit = GuardBeginning<kIsVersion3, EncryptInit>,
    .C_Encrypt = Guard<Encrypt>,
    .C_EncryptUpdate = NotOffered,
    .C_EncryptFinal = NotOffered,
    .C_DecryptInit = GuardBeginning<kIsVersion3, DecryptInit>,
    .C_Decrypt = Guard<Decrypt>,
    .C_DecryptUpdate = NotOffered,
    .C_DecryptFinal = NotOffered,
    .C_DigestInit = GuardBeginning<kIsVersion3, DigestInit>,
    .C_Digest = Guard<Digest>,
    .C_DigestUpdate = Guard<DigestUpdate>,
    .C_DigestKey = NotOffered,
    .C_DigestFinal = Guard<DigestFinal>,
    .C_SignInit = GuardBeginning<kIsVersion3, SignInit>,
    .C_Sign = Guard<Sign>,
    .C_SignUpdate = Guard<SignUpdate>,
    .C_SignFinal = Guard<SignFinal>,
    .C_SignRecoverInit = NotOffered,
    .C_SignRecover = NotOffered,
    .C_VerifyInit = NotOffered,
    .C_Verify = NotOffered,
    .C_VerifyUpdate = NotOffered,
    .C_VerifyFinal = NotOffered,
    .C_VerifyRecoverInit = NotOffered,
    .C_VerifyRecover = NotOffered,
    .C_DigestEncryptUpdate = NotOffered,
    .C_DecryptDigestUpdate = NotOffered,
    .C_SignEncryptUpdate = NotOffered,
    .C_DecryptVerifyUpdate = NotOffered,
    .C_GenerateKey = NotOffered,
    .C_GenerateKeyPair = NotOffered,
    .C_WrapKey = NotOffered,
    .C_UnwrapKey = NotOffered,
    .C_DeriveKey = NotOffered,
    .C_SeedRandom = Refuse<CKR_RANDOM_NO_RNG>,
    .C_GenerateRandom = Refuse<CKR_RANDOM_NO_RNG>,
    .C_GetFunctionStatus = Refuse<CKR_FUNCTION_NOT_PARALLEL>,
    .C_CancelFunction = Refuse<CKR_FUNCTION_NOT_PARALLEL>,
    .C_WaitForSlotEvent = NotOffered,
};

// Version 3.0's list is that of 2.40, and then these. The last twenty encrypt, decrypt, sign and
// verify series of messages, and each takes a session first.
struct FunctionsOfVersion3 {
  using OfMessages = std::array<CK_RV (*)(CK_SESSION_HANDLE), 20>;

  static constexpr OfMessages NoneOffered() {
    OfMessages functions = {};
    functions.fill(NotOffered);
    return functions;
  }

  CK_FUNCTION_LIST earlier = kFunctions<true>;
  decltype(&GetInterfaceList) get_interface_list = GetInterfaceList;
  decltype(&GetInterface) get_interface = GetInterface;
  decltype(&LoginUser) login_user = Guard<LoginUser>;
  decltype(&SessionCancel) session_cancel = Guard<SessionCancel>;
  OfMessages of_messages = NoneOffered();
};

// Some programs write to the list that they are given, so these are not constant.
constinit CK_FUNCTION_LIST version_2 = kFunctions<false>;
constinit FunctionsOfVersion3 version_3;
constinit Interface all_interfaces[] = {{"PKCS 11", &version_3}, {"PKCS 11", &version_2}};

}  // namespace

CK_RV GetFunctionList(CK_FUNCTION_LIST** list) noexcept {
  if (list == nullptr) return CKR_ARGUMENTS_BAD;
  *list = &version_2;
  return CKR_OK;
}

CK_RV GetInterfaceList(Interface* interfaces, CK_ULONG* length) noexcept {
  if (length == nullptr) return CKR_ARGUMENTS_BAD;
  Output output(interfaces, length);
  output.Put(all_interfaces);
  return output.code();
}

CK_RV GetInterface(const char* name, const CK_VERSION* version, const Interface** interface,
                   CK_FLAGS flags) noexcept {
  const auto is_wanted = [&](const Interface& each) {
    return (name == nullptr || std::strcmp(name, each.name) == 0) &&
           (version == nullptr || std::memcmp(version, each.functions, sizeof(*version)) == 0) &&
           (flags & ~each.flags) == 0;
  };
  const Interface* const found = std::ranges::find_if(all_interfaces, is_wanted);
  if (interface == nullptr || found == std::end(all_interfaces)) return CKR_ARGUMENTS_BAD;
  *interface = found;
  return CKR_OK;
}

}  // namespace gpussl::pkcs11
