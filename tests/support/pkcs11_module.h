// A PKCS#11 module, loaded and called as a program would.
#pragma once

#include <dlfcn.h>
#include <p11-kit/pkcs11.h>

#include <string>
#include <vector>

#include "tests/support/context.h"
#include "tests/support/keys.h"

namespace gpussl::test {

inline void RequireOk(CK_RV code, const char* function) {
  if (code != CKR_OK) Require(false, function + (" returned " + std::to_string(code)));
}

template <typename T>
CK_ATTRIBUTE AttributeAt(CK_ATTRIBUTE_TYPE type, T& place) {
  return {type, &place, sizeof(place)};
}

class Pkcs11Module {
 public:
  explicit Pkcs11Module(const std::string& path = BuildDirectory() / "gpussl-pkcs11.so")
      : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    Require(library_ != nullptr, "loading " + path);
    RequireOk(Symbol<CK_C_GetFunctionList>("C_GetFunctionList")(&functions_), "C_GetFunctionList");
  }

  const CK_FUNCTION_LIST* operator->() const { return functions_; }
  template <typename Function>
  [[nodiscard]] Function Symbol(const char* name) const {
    return reinterpret_cast<Function>(dlsym(library_.get(), name));
  }

  [[nodiscard]] CK_SESSION_HANDLE Open(CK_SLOT_ID slot = 0, CK_FLAGS flags = 0) const {
    CK_SESSION_HANDLE session = 0;
    RequireOk(
        functions_->C_OpenSession(slot, CKF_SERIAL_SESSION | flags, nullptr, nullptr, &session),
        "C_OpenSession");
    return session;
  }

  [[nodiscard]] std::vector<CK_OBJECT_HANDLE> Search(CK_SESSION_HANDLE session,
                                                     std::vector<CK_ATTRIBUTE> wanted) const {
    RequireOk(functions_->C_FindObjectsInit(session, wanted.data(), wanted.size()),
              "C_FindObjectsInit");
    std::vector<CK_OBJECT_HANDLE> found;
    CK_OBJECT_HANDLE some[2] = {};
    for (CK_ULONG length = 1; length != 0; found.insert(found.end(), some, some + length)) {
      RequireOk(functions_->C_FindObjects(session, some, std::size(some), &length),
                "C_FindObjects");
    }
    RequireOk(functions_->C_FindObjectsFinal(session), "C_FindObjectsFinal");
    return found;
  }

  // Find returns 0 unless there is exactly one such object.
  [[nodiscard]] CK_OBJECT_HANDLE Find(CK_SESSION_HANDLE session, std::string label,
                                      CK_OBJECT_CLASS kind = CKO_PRIVATE_KEY) const {
    const std::vector found =
        Search(session, {AttributeAt(CKA_CLASS, kind), {CKA_LABEL, label.data(), label.size()}});
    return found.size() == 1 ? found[0] : 0;
  }

 private:
  const OsslPtr<void, dlclose> library_;
  CK_FUNCTION_LIST* functions_ = nullptr;
};

}  // namespace gpussl::test
