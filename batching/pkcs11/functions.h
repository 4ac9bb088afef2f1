// PKCS#11's functions that the module offers, without their prefix. They may throw anything, and
// module.cc turns that into a code.
#pragma once

#include "batching/pkcs11/cryptoki.h"

namespace gpussl::pkcs11 {

// The library, its slot and its sessions: token_functions.cc.
CK_RV Initialize(void* arguments);
CK_RV Finalize(void* unused);
CK_RV GetInfo(CK_VERSION version, CK_INFO* info);
CK_RV GetSlotList(CK_BBOOL needs_token, CK_SLOT_ID* slots, CK_ULONG* length);
CK_RV GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO* info);
CK_RV GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO* info);
CK_RV GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE* types, CK_ULONG* length);
CK_RV GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO* info);
CK_RV InitToken(CK_SLOT_ID slot, CK_BYTE* pin, CK_ULONG pin_length, CK_BYTE* label);
CK_RV OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, void* application, CK_NOTIFY notify,
                  CK_SESSION_HANDLE* handle);
CK_RV CloseSession(CK_SESSION_HANDLE handle);
CK_RV CloseAllSessions(CK_SLOT_ID slot);
CK_RV GetSessionInfo(CK_SESSION_HANDLE handle, CK_SESSION_INFO* info);
CK_RV Login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_BYTE* pin, CK_ULONG pin_length);
CK_RV LoginUser(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_BYTE* pin, CK_ULONG pin_length,
                CK_BYTE* name, CK_ULONG name_length);
CK_RV Logout(CK_SESSION_HANDLE handle);

// Objects, and what is done with them: object_functions.cc.
CK_RV GetObjectSize(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ULONG* size);
CK_RV GetAttributeValue(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE* wanted,
                        CK_ULONG length);
CK_RV FindObjectsInit(CK_SESSION_HANDLE handle, CK_ATTRIBUTE* wanted, CK_ULONG length);
CK_RV FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE* objects, CK_ULONG most,
                  CK_ULONG* length);
CK_RV FindObjectsFinal(CK_SESSION_HANDLE handle);
CK_RV SessionCancel(CK_SESSION_HANDLE handle, CK_FLAGS functions);

// As version 3.0 has it, these four end the operation if they are given no mechanism.
CK_RV DigestInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism);
CK_RV SignInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key);
CK_RV DecryptInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key);
CK_RV EncryptInit(CK_SESSION_HANDLE handle, CK_MECHANISM* mechanism, CK_OBJECT_HANDLE key);

CK_RV Digest(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
             CK_ULONG* output_length);
CK_RV DigestUpdate(CK_SESSION_HANDLE handle, CK_BYTE* part, CK_ULONG length);
CK_RV DigestFinal(CK_SESSION_HANDLE handle, CK_BYTE* output, CK_ULONG* output_length);
CK_RV Sign(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
           CK_ULONG* output_length);
CK_RV SignUpdate(CK_SESSION_HANDLE handle, CK_BYTE* part, CK_ULONG length);
CK_RV SignFinal(CK_SESSION_HANDLE handle, CK_BYTE* output, CK_ULONG* output_length);
CK_RV Decrypt(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
              CK_ULONG* output_length);
CK_RV Encrypt(CK_SESSION_HANDLE handle, CK_BYTE* input, CK_ULONG input_length, CK_BYTE* output,
              CK_ULONG* output_length);

}  // namespace gpussl::pkcs11
