// The functions that find objects, read them and use them.
#include <algorithm>
#include <functional>

#include "batching/pkcs11/functions.h"
#include "batching/pkcs11/library.h"

namespace gpussl::pkcs11 {
namespace {

template <typename Work>
using Place = std::optional<Work> TokenSession::*;

std::shared_ptr<const Object> ObjectAt(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object) {
  std::shared_ptr<const Object> found = Library::Current().SessionAt(handle)->token->At(object);
  Require(found != nullptr, CKR_OBJECT_HANDLE_INVALID);
  return found;
}

// Begin calls `start` with the session's token and the place of the operation.
template <typename Work>
CK_RV Begin(CK_SESSION_HANDLE handle, Place<Work> place, const CK_MECHANISM* mechanism,
            const auto& start) {
  const LockedSession session(handle);
  std::optional<Work>& work = (*session).*place;
  if (mechanism == nullptr) {
    work.reset();
    return CKR_OK;
  }
  Require(!work, CKR_OPERATION_ACTIVE);
  start(*session->token, work);
  return CKR_OK;
}

template <typename Work>
CK_RV BeginWithKey(CK_SESSION_HANDLE handle, Place<Work> place, const CK_MECHANISM* mechanism,
                   CK_OBJECT_HANDLE key) {
  return Begin(handle, place, mechanism, [&](Token& token, std::optional<Work>& work) {
    const std::shared_ptr<const Object> object = token.At(key);
    Require(object != nullptr && object->kind != CKO_CERTIFICATE, CKR_KEY_HANDLE_INVALID);
    Require(object->kind == Work::kKeyClass, CKR_KEY_FUNCTION_NOT_PERMITTED);
    work.emplace(object->key, *mechanism);
  });
}

// Continue calls `step` on the operation. That ends if the step throws, or returns true.
template <typename Work>
void Continue(CK_SESSION_HANDLE handle, Place<Work> place, const auto& step) {
  const LockedSession session(handle);
  std::optional<Work>& work = (*session).*place;
  Require(work.has_value(), CKR_OPERATION_NOT_INITIALIZED);
  try {
    if (step(*work)) work.reset();
  } catch (...) {
    work.reset();
    throw;
  }
}

// End leaves the operation active only if the caller has asked for a length, or has too little
// room.
template <typename Work>
CK_RV End(CK_SESSION_HANDLE handle, Place<Work> place, CK_BYTE* start, CK_ULONG* length,
          const auto& write) {
  CK_RV code = CKR_OK;
  Continue(handle, place, [&](Work& work) {
    Output output(start, length);
    write(work, output);
    code = output.code();
    return output.is_written();
  });
  return code;
}

template <typename Work>
CK_RV RunWhole(CK_SESSION_HANDLE handle, Place<Work> place, const CK_BYTE* input,
               CK_ULONG input_length, CK_BYTE* start, CK_ULONG* length) {
  return End(handle, place, start, length, [&](Work& work, Output<uint8_t>& output) {
    work.Run(ArrayAt(input, input_length), output);
  });
}

template <typename Work>
CK_RV AddPart(CK_SESSION_HANDLE handle, Place<Work> place, const CK_BYTE* part, CK_ULONG length) {
  Continue(handle, place, [&](Work& work) {
    work.Update(ArrayAt(part, length));
    return false;
  });
  return CKR_OK;
}

}  // namespace

CK_RV GetObjectSize(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ULONG* size) {
  std::ignore = ObjectAt(handle, object);
  ValueAt(size) = CK_UNAVAILABLE_INFORMATION;
  return CKR_OK;
}

CK_RV GetAttributeValue(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE* wanted,
                        CK_ULONG length) {
  const std::shared_ptr<const Object> found = ObjectAt(handle, object);
  return found->Read(ArrayAt(wanted, length));
}

CK_RV FindObjectsInit(CK_SESSION_HANDLE handle, CK_ATTRIBUTE* wanted, CK_ULONG length) {
  const LockedSession session(handle);
  Require(!session->found, CKR_OPERATION_ACTIVE);
  const std::span<const CK_ATTRIBUTE> attributes = ArrayAt(wanted, length);
  for (const CK_ATTRIBUTE& each : attributes) {
    Require(each.pValue != nullptr || each.ulValueLen == 0, CKR_ATTRIBUTE_VALUE_INVALID);
  }
  std::ranges::reverse(session->found.emplace(session->token->Search(attributes)));
  return CKR_OK;
}

CK_RV FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE* objects, CK_ULONG most,
                  CK_ULONG* length) {
  const LockedSession session(handle);
  Require(session->found.has_value(), CKR_OPERATION_NOT_INITIALIZED);
  std::vector<CK_OBJECT_HANDLE>& found = *session->found;
  const std::span<CK_OBJECT_HANDLE> room = ArrayAt(objects, most);
  const size_t told = ValueAt(length) = std::min(room.size(), found.size());
  std::copy_n(found.rbegin(), told, room.begin());
  found.resize(found.size() - told);
  return CKR_OK;
}

CK_RV FindObjectsFinal(CK_SESSION_HANDLE handle) {
  const LockedSession session(handle);
  Require(session->found.has_value(), CKR_OPERATION_NOT_INITIALIZED);
  session->found.reset();
  return CKR_OK;
}

CK_RV SessionCancel(CK_SESSION_HANDLE handle, CK_FLAGS functions) {
  const LockedSession session(handle);
  if ((functions & kFindObjectsFlag) != 0) session->found.reset();
  if ((functions & CKF_DIGEST) != 0) session->digesting.reset();
  if ((functions & CKF_SIGN) != 0) session->signing.reset();
  if ((functions & CKF_DECRYPT) != 0) session->decryption.reset();
  if ((functions & CKF_ENCRYPT) != 0) session->encryption.reset();
  return CKR_OK;
}

CK_RV DigestInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism) {
  return Begin(handle, &TokenSession::digesting, mechanism,
               [&](Token& /*token*/, auto& work) { work.emplace(DigestOf(*mechanism)); });
}

CK_RV SignInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key) {
  return BeginWithKey(handle, &TokenSession::signing, mechanism, key);
}

CK_RV DecryptInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key) {
  return BeginWithKey(handle, &TokenSession::decryption, mechanism, key);
}

CK_RV EncryptInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key) {
  return BeginWithKey(handle, &TokenSession::encryption, mechanism, key);
}

CK_RV Digest(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
             CK_ULONG* output_length) {
  return RunWhole(handle, &TokenSession::digesting, input, input_length, output, output_length);
}

CK_RV DigestUpdate(CK_SESSION_HANDLE handle, CK_BYTE* part, CK_ULONG length) {
  return AddPart(handle, &TokenSession::digesting, part, length);
}

CK_RV DigestFinal(CK_SESSION_HANDLE handle, CK_BYTE* output, CK_ULONG* output_length) {
  return End(handle, &TokenSession::digesting, output, output_length,
             std::mem_fn(&Digesting::Finish));
}

CK_RV Sign(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
           CK_ULONG* output_length) {
  return RunWhole(handle, &TokenSession::signing, input, input_length, output, output_length);
}

CK_RV SignUpdate(CK_SESSION_HANDLE handle, CK_BYTE* part, CK_ULONG length) {
  return AddPart(handle, &TokenSession::signing, part, length);
}

CK_RV SignFinal(CK_SESSION_HANDLE handle, CK_BYTE* output, CK_ULONG* output_length) {
  return End(handle, &TokenSession::signing, output, output_length, std::mem_fn(&Signing::Finish));
}

CK_RV Decrypt(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
              CK_ULONG* output_length) {
  return RunWhole(handle, &TokenSession::decryption, input, input_length, output, output_length);
}

CK_RV Encrypt(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
              CK_ULONG* output_length) {
  return RunWhole(handle, &TokenSession::encryption, input, input_length, output, output_length);
}

}  // namespace gpussl::pkcs11
