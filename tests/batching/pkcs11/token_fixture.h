// The module, with a session and a daemon of its own.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <map>

#include "tests/support/key_holder.h"
#include "tests/support/key_kinds.h"
#include "tests/support/pkcs11_module.h"

namespace gpussl::test {

// The numbers of versions 3.0 and 3.2 are written here again, from the standard.
inline constexpr CK_MECHANISM_TYPE kMlDsa = 0x1d;

struct Result {
  bool operator==(const Result&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Result& result) {
    return out << "code 0x" << std::hex << result.code << std::dec << " with "
               << result.output.size() << " bytes";
  }

  CK_RV code = CKR_OK;
  Bytes output;
};

template <typename Parameters>
CK_MECHANISM With(CK_MECHANISM_TYPE type, Parameters& parameters) {
  return {type, &parameters, sizeof(parameters)};
}

class TokenFixture {
 public:
  explicit TokenFixture(const std::string& device = kNoGpu) : daemon_(device) {}
  TokenFixture(const TokenFixture&) = delete;
  TokenFixture& operator=(const TokenFixture&) = delete;
  ~TokenFixture() {
    module_->C_Finalize(nullptr);
    for (const auto& [name, text] : variables_) unsetenv(name.c_str());
  }

 protected:
  // Hold makes a key of that kind, and keeps a copy for the stock provider.
  const Party& Hold(const std::string& name, const std::string& kind,
                    const std::vector<std::string>& options = {}) {
    return Hold(name,
                kind == "RSA" ? RawKey::OfSize(2048).Import(stock_.get()) : NewKey(stock_, kind),
                options);
  }
  const Party& Hold(const std::string& name, PkeyPtr key,
                    const std::vector<std::string>& options = {}) {
    daemon_.Add(name, key.get(), options);
    return copies_.insert_or_assign(name, Party(stock_, std::move(key))).first->second;
  }

  void Initialize(SettingMap variables = {}) {
    variables.emplace("GPUSSL_SOCKET", daemon_.socket());
    variables.emplace("GPUSSL_KEY_WAIT_MS", "60000");
    for (const auto& [name, text] : variables) setenv(name.c_str(), text.c_str(), 1);
    variables_.merge(variables);
    RequireOk(module_->C_Initialize(nullptr), "C_Initialize");
  }
  void Start(SettingMap variables = {}) {
    daemon_.Start();
    Initialize(std::move(variables));
    session_ = module_.Open();
  }

  [[nodiscard]] CK_OBJECT_HANDLE Find(const std::string& label,
                                      CK_OBJECT_CLASS kind = CKO_PRIVATE_KEY) const {
    return module_.Find(session_, label, kind);
  }

  [[nodiscard]] Result Read(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type) const {
    CK_ATTRIBUTE wanted = {type};
    const CK_RV code = module_->C_GetAttributeValue(session_, object, &wanted, 1);
    if (code != CKR_OK) return {code};
    Bytes bytes(wanted.ulValueLen);
    wanted.pValue = bytes.data();
    return {module_->C_GetAttributeValue(session_, object, &wanted, 1), bytes};
  }
  // ReadNumber is for a flag too.
  [[nodiscard]] CK_ULONG ReadNumber(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type) const {
    const Bytes bytes = Read(object, type).output;
    Require(bytes.size() == 1 || bytes.size() == sizeof(CK_ULONG), "reading a number");
    CK_ULONG number = 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  // These ask for the length first, as most programs do.
  [[nodiscard]] Result Sign(CK_OBJECT_HANDLE key, CK_MECHANISM mechanism, Bytes input) const {
    return Whole(module_->C_SignInit(session_, &mechanism, key), module_->C_Sign, input);
  }
  [[nodiscard]] Result Decrypt(CK_OBJECT_HANDLE key, CK_MECHANISM mechanism, Bytes input) const {
    return Whole(module_->C_DecryptInit(session_, &mechanism, key), module_->C_Decrypt, input);
  }
  [[nodiscard]] Result Encrypt(CK_OBJECT_HANDLE key, CK_MECHANISM mechanism, Bytes input) const {
    return Whole(module_->C_EncryptInit(session_, &mechanism, key), module_->C_Encrypt, input);
  }
  [[nodiscard]] Result HashWhole(CK_MECHANISM mechanism, Bytes input) const {
    return Whole(module_->C_DigestInit(session_, &mechanism), module_->C_Digest, input);
  }
  [[nodiscard]] Result HashInParts(CK_MECHANISM mechanism, Bytes input) const {
    return InParts(module_->C_DigestInit(session_, &mechanism), module_->C_DigestUpdate,
                   module_->C_DigestFinal, input, 1000);
  }
  [[nodiscard]] Result SignInParts(CK_OBJECT_HANDLE key, CK_MECHANISM mechanism, Bytes input,
                                   size_t part = 1000) const {
    return InParts(module_->C_SignInit(session_, &mechanism, key), module_->C_SignUpdate,
                   module_->C_SignFinal, input, part);
  }

  const Context stock_ = Context::Stock();
  KeyHolder daemon_;
  const Pkcs11Module module_;
  CK_SESSION_HANDLE session_ = 0;
  std::map<std::string, Party> copies_;

 private:
  static Result Ask(CK_RV so_far, const std::function<CK_RV(CK_BYTE*, CK_ULONG*)>& call) {
    CK_ULONG length = 0;
    if (so_far == CKR_OK) so_far = call(nullptr, &length);
    if (so_far != CKR_OK) return {so_far};
    Bytes output(length);
    const CK_RV code = call(output.data(), &length);
    output.resize(code == CKR_OK ? length : 0);
    return {code, output};
  }
  [[nodiscard]] Result Whole(CK_RV so_far, CK_C_Sign function, Bytes& input) const {
    return Ask(so_far, std::bind_front(function, session_, input.data(), input.size()));
  }
  [[nodiscard]] Result InParts(CK_RV so_far, CK_C_SignUpdate update, CK_C_SignFinal finish,
                               Bytes& input, size_t part) const {
    for (size_t at = 0; at < input.size() && so_far == CKR_OK; at += part) {
      so_far = update(session_, &input[at], std::min(part, input.size() - at));
    }
    return Ask(so_far, std::bind_front(finish, session_));
  }

  SettingMap variables_;
};

}  // namespace gpussl::test
