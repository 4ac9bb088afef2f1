// Seeded series of calls with bad handles, templates, lengths and mechanisms, beside a model of
// what the standard allows each to return. Every buffer is exactly as long as the call says, and
// has a guard after it.
#include <optional>
#include <random>
#include <set>

#include "tests/batching/pkcs11/token_fixture.h"

namespace gpussl::test {
namespace {

constexpr int kCalls = 12'000;
constexpr uint8_t kUntouched = 0xa5;
using Codes = std::set<CK_RV>;

class Guarded {
 public:
  explicit Guarded(size_t size) : bytes_(size + 1, kUntouched) {}
  [[nodiscard]] uint8_t* data() { return bytes_.data(); }
  [[nodiscard]] bool IsUntouchedFrom(size_t start) const {
    return std::count(bytes_.begin() + static_cast<ptrdiff_t>(start), bytes_.end(), kUntouched) ==
           static_cast<ptrdiff_t>(bytes_.size() - start);
  }

 private:
  Bytes bytes_;
};

struct KnownObject {
  CK_OBJECT_HANDLE handle;
  CK_OBJECT_CLASS kind;
  CK_KEY_TYPE type;
  size_t output_bytes;
};

struct KnownMechanism {
  CK_MECHANISM_TYPE type;
  CK_KEY_TYPE key_type;
  CK_FLAGS functions;
};

constexpr KnownMechanism kMechanisms[] = {
    {CKM_RSA_PKCS, CKK_RSA, CKF_SIGN | CKF_DECRYPT | CKF_ENCRYPT},
    {CKM_RSA_X_509, CKK_RSA, CKF_SIGN | CKF_DECRYPT | CKF_ENCRYPT},
    {CKM_SHA256_RSA_PKCS, CKK_RSA, CKF_SIGN},
    {CKM_RSA_PKCS_PSS, CKK_RSA, CKF_SIGN},
    {CKM_SHA256_RSA_PKCS_PSS, CKK_RSA, CKF_SIGN},
    {CKM_RSA_PKCS_OAEP, CKK_RSA, CKF_DECRYPT | CKF_ENCRYPT},
    {CKM_ECDSA, CKK_EC, CKF_SIGN},
    {CKM_ECDSA_SHA384, CKK_EC, CKF_SIGN},
    {CKM_EDDSA, CKK_EC_EDWARDS, CKF_SIGN},
    {kMlDsa, 0x4a, CKF_SIGN},
    {CKM_SHA256},
    {CKM_AES_CBC},
    {CKM_MD5_RSA_PKCS},
    {~0UL}};

struct Active {
  size_t output_bytes;
  bool has_parts = false;
};

struct Model {
  std::map<CK_FLAGS, Active> operations;
  bool is_searching = false;
};

class Pkcs11MisuseTest : public testing::TestWithParam<unsigned>, public TokenFixture {
 protected:
  void SetUp() override {
    Hold("rsa", RawKey::OfSize(1024).Import(stock_.get()));
    Hold("ec", "P_256");
    Hold("ed", "ED25519");
    Start();
    for (const CK_OBJECT_CLASS kind : {CKO_PRIVATE_KEY, CKO_PUBLIC_KEY}) {
      objects_.push_back({Find("rsa", kind), kind, CKK_RSA, 128});
      objects_.push_back({Find("ec", kind), kind, CKK_EC, 64});
      objects_.push_back({Find("ed", kind), kind, CKK_EC_EDWARDS, 64});
    }
  }

  void Step() {
    PickSession();
    const CK_FLAGS function = Any<CK_FLAGS>({CKF_SIGN, CKF_SIGN, CKF_DECRYPT, CKF_ENCRYPT});
    const size_t roll = Below(100);
    if (roll < 2) return Close();
    if (roll < 10) return ReadAttributes();
    if (roll < 16) return Search();
    if (roll < 24) return Update();
    if (roll < 70) return Begin(function);
    End(function, /*is_final=*/function == CKF_SIGN && OneIn(3));
  }

  std::map<CK_RV, int> seen_;
  int outputs_ = 0;

 private:
  size_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t odds) { return Below(odds) == 0; }
  template <typename T>
  T Any(std::initializer_list<T> choices) {
    return std::data(choices)[Below(choices.size())];
  }
  size_t AnyLength() {
    return Any<size_t>({0, 1, 20, 32, 63, 64, 65, 117, 127, 128, 128, 129, 5000});
  }
  Bytes AnyBytes(size_t size) {
    Bytes bytes(size);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random_());
    return bytes;
  }
  const KnownObject* AnyObject() { return OneIn(12) ? nullptr : &objects_[Below(objects_.size())]; }
  CK_OBJECT_HANDLE HandleOf(const KnownObject* object) {
    return object != nullptr ? object->handle : Any<CK_ULONG>({0, 1, objects_[0].handle + 2, ~0UL});
  }

  void PickSession() {
    while (sessions_.size() < 3) sessions_[module_.Open()];
    const auto chosen = std::next(sessions_.begin(), static_cast<ptrdiff_t>(Below(3)));
    model_ = OneIn(30) ? nullptr : &chosen->second;
    handle_ = model_ != nullptr ? chosen->first : Any<CK_ULONG>({0, closed_, ~0UL});
  }

  // Expect returns whether there is such a session. The standard lets a call with several faults
  // name any of them. With no fault, it may return any of `possible`.
  bool Expect(CK_RV code, const Codes& faults, const Codes& possible = {CKR_OK}) {
    ++seen_[code];
    const Codes allowed = model_ == nullptr ? Codes{CKR_SESSION_HANDLE_INVALID}
                          : faults.empty()  ? possible
                                            : faults;
    EXPECT_TRUE(allowed.contains(code)) << code << " is not in " << testing::PrintToString(allowed);
    return model_ != nullptr;
  }
  static Codes Among(std::initializer_list<std::pair<bool, CK_RV>> conditions) {
    Codes codes;
    for (const auto& [holds, code] : conditions) {
      if (holds) codes.insert(code);
    }
    return codes;
  }
  Active* ActiveOf(CK_FLAGS function) {
    return model_ != nullptr && model_->operations.contains(function)
               ? &model_->operations[function]
               : nullptr;
  }

  void Close() {
    if (Expect(module_->C_CloseSession(handle_), {})) sessions_.erase(closed_ = handle_);
  }

  // Each pointer leads to as many bytes as its length says, unless that length is absurd.
  std::vector<CK_ULONG> AnyParameters(CK_MECHANISM_TYPE type) {
    const CK_ULONG hash = Any<CK_ULONG>({CKM_SHA256, CKM_SHA256, CKM_SHA_1, CKM_SHA512, CKM_MD5});
    const CK_ULONG mask = Any<CK_ULONG>({CKG_MGF1_SHA256, CKG_MGF1_SHA1, CKG_MGF1_SHA512, 0});
    const CK_ULONG length = Any<CK_ULONG>({0, 0, 0, 32, 94, 95, 255, 256, ~0UL - 30, ~0UL});
    const CK_ULONG data = OneIn(4) ? 0 : reinterpret_cast<CK_ULONG>(context_.data());
    if (OneIn(10)) return std::vector<CK_ULONG>(Below(7));
    switch (type) {
      case CKM_RSA_PKCS_PSS:
      case CKM_SHA256_RSA_PKCS_PSS:
        return {hash, mask, length};
      case CKM_RSA_PKCS_OAEP:
        return {hash, mask, Below(3), data, length};
      case CKM_EDDSA:
        return {Below(8) / 7, length, data};
      default:
        return {};
    }
  }

  void Begin(CK_FLAGS function) {
    const KnownObject* const key = AnyObject();
    const KnownMechanism& known = kMechanisms[Below(std::size(kMechanisms))];
    std::vector<CK_ULONG> parameters = AnyParameters(known.type);
    CK_MECHANISM mechanism = {known.type, OneIn(20) ? nullptr : parameters.data(),
                              parameters.size() * sizeof(CK_ULONG)};
    const auto begin = function == CKF_SIGN      ? module_->C_SignInit
                       : function == CKF_DECRYPT ? module_->C_DecryptInit
                                                 : module_->C_EncryptInit;
    if (OneIn(40)) {
      Expect(begin(handle_, nullptr, HandleOf(key)), {CKR_ARGUMENTS_BAD});
      return;
    }
    const CK_OBJECT_CLASS wanted = function == CKF_ENCRYPT ? CKO_PUBLIC_KEY : CKO_PRIVATE_KEY;
    const bool needs_parameters = known.type == CKM_RSA_PKCS_OAEP ||
                                  known.type == CKM_RSA_PKCS_PSS ||
                                  known.type == CKM_SHA256_RSA_PKCS_PSS;
    const bool may_have_parameters = needs_parameters || known.type == CKM_EDDSA;
    const bool has_parameters = !parameters.empty();
    const CK_RV code = begin(handle_, &mechanism, HandleOf(key));
    Expect(code,
           Among({{ActiveOf(function) != nullptr, CKR_OPERATION_ACTIVE},
                  {key == nullptr, CKR_KEY_HANDLE_INVALID},
                  {key != nullptr && key->kind != wanted, CKR_KEY_FUNCTION_NOT_PERMITTED},
                  {(known.functions & function) == 0, CKR_MECHANISM_INVALID},
                  {key != nullptr && key->type != known.key_type, CKR_KEY_TYPE_INCONSISTENT},
                  {has_parameters ? !may_have_parameters : needs_parameters,
                   CKR_MECHANISM_PARAM_INVALID}}),
           Among({{true, CKR_OK}, {has_parameters, CKR_MECHANISM_PARAM_INVALID}}));
    if (code == CKR_OK && model_ != nullptr && key != nullptr) {
      model_->operations[function] = {key->output_bytes};
    }
  }

  void Update() {
    Bytes part = AnyBytes(AnyLength());
    const bool is_null = OneIn(15);
    Active* const active = ActiveOf(CKF_SIGN);
    const CK_RV code = module_->C_SignUpdate(handle_, is_null ? nullptr : part.data(), part.size());
    Expect(code,
           Among({{active == nullptr, CKR_OPERATION_NOT_INITIALIZED},
                  {is_null && !part.empty(), CKR_ARGUMENTS_BAD}}),
           {CKR_OK, CKR_DATA_LEN_RANGE});
    if (active == nullptr) return;
    active->has_parts = true;
    if (code != CKR_OK) model_->operations.erase(CKF_SIGN);
  }

  void End(CK_FLAGS function, bool is_final) {
    Bytes input = AnyBytes(is_final ? 0 : AnyLength());
    const size_t room = AnyLength();
    Guarded output(room);
    CK_ULONG length = room;
    const bool has_input = !OneIn(20), asks = OneIn(5), has_length = !OneIn(20);
    const auto whole = function == CKF_SIGN      ? module_->C_Sign
                       : function == CKF_DECRYPT ? module_->C_Decrypt
                                                 : module_->C_Encrypt;
    uint8_t* const to = asks ? nullptr : output.data();
    CK_ULONG* const told = has_length ? &length : nullptr;
    const CK_RV code =
        is_final ? module_->C_SignFinal(handle_, to, told)
                 : whole(handle_, has_input ? input.data() : nullptr, input.size(), to, told);

    const Active* const active = ActiveOf(function);
    const bool decrypts = function == CKF_DECRYPT;
    Expect(code,
           Among({{active == nullptr, CKR_OPERATION_NOT_INITIALIZED},
                  {!has_length || (!has_input && !input.empty()), CKR_ARGUMENTS_BAD},
                  {active != nullptr && active->has_parts && !is_final, CKR_OPERATION_ACTIVE}}),
           {CKR_OK, asks ? CKR_OK : CKR_BUFFER_TOO_SMALL,
            decrypts ? CKR_ENCRYPTED_DATA_LEN_RANGE : CKR_DATA_LEN_RANGE,
            decrypts ? CKR_ENCRYPTED_DATA_INVALID : CKR_DATA_INVALID,
            // An Ed25519 context needs a newer OpenSSL in the daemon.
            function == CKF_SIGN ? CKR_MECHANISM_PARAM_INVALID : CKR_OK});
    const bool goes_on = code == CKR_BUFFER_TOO_SMALL || (code == CKR_OK && asks);
    ASSERT_TRUE(output.IsUntouchedFrom(goes_on ? 0 : room));
    if (active == nullptr) return;
    if (code == CKR_OK || goes_on) {
      EXPECT_TRUE(decrypts ? length <= active->output_bytes : length == active->output_bytes);
      EXPECT_TRUE(asks || (length > room) == (code == CKR_BUFFER_TOO_SMALL));
    }
    if (code == CKR_OK && !asks) ++outputs_;
    if (!goes_on) model_->operations.erase(function);
  }

  CK_ATTRIBUTE_TYPE AnyAttribute() {
    return OneIn(5) ? random_()
                    : Any<CK_ULONG>({CKA_CLASS, CKA_LABEL, CKA_ID, CKA_VALUE, CKA_SIGN, CKA_MODULUS,
                                     CKA_PRIME_1, CKA_EC_POINT, CKA_ALLOWED_MECHANISMS,
                                     CKA_WRAP_TEMPLATE});
  }

  void ReadAttributes() {
    const KnownObject* const object = AnyObject();
    const size_t size = Below(4);
    std::vector<CK_ATTRIBUTE> wanted;
    std::vector<std::pair<Guarded, size_t>> rooms;
    rooms.reserve(size);
    Codes faults;
    while (wanted.size() < size) {
      const size_t room = AnyLength();
      uint8_t* const start = rooms.emplace_back(room, room).first.data();
      wanted.push_back({AnyAttribute(), OneIn(4) ? nullptr : start, room});
      const Result alone = Read(HandleOf(object), wanted.back().type);
      const bool is_short = wanted.back().pValue != nullptr && alone.output.size() > room;
      faults.merge(Among({{alone.code != CKR_OK, alone.code}, {is_short, CKR_BUFFER_TOO_SMALL}}));
    }
    const bool is_null = OneIn(15);
    faults.merge(Among({{object == nullptr, CKR_OBJECT_HANDLE_INVALID},
                        {is_null && size != 0, CKR_ARGUMENTS_BAD}}));
    Expect(module_->C_GetAttributeValue(handle_, HandleOf(object),
                                        is_null ? nullptr : wanted.data(), size),
           faults);
    for (const auto& [bytes, room] : rooms) EXPECT_TRUE(bytes.IsUntouchedFrom(room));
  }

  void Search() {
    const bool is_searching = model_ != nullptr && model_->is_searching;
    const Codes unless_searching = Among({{!is_searching, CKR_OPERATION_NOT_INITIALIZED}});
    if (OneIn(3)) {
      if (Expect(module_->C_FindObjectsFinal(handle_), unless_searching))
        model_->is_searching = false;
    } else if (OneIn(2)) {
      const CK_ULONG most = Below(4);
      std::vector<CK_OBJECT_HANDLE> found(most + 1);
      CK_ULONG length = 0;
      Expect(module_->C_FindObjects(handle_, found.data(), most, &length), unless_searching);
      EXPECT_TRUE(length <= most && found[length] == 0);
    } else {
      Bytes bytes = AnyBytes(AnyLength());
      CK_ATTRIBUTE wanted = {AnyAttribute(), OneIn(5) ? nullptr : bytes.data(),
                             OneIn(9) ? ~0UL : bytes.size()};
      const CK_ULONG size = Below(2);
      const bool is_bad = size != 0 && wanted.pValue == nullptr && wanted.ulValueLen != 0;
      const CK_RV code = module_->C_FindObjectsInit(handle_, &wanted, size);
      const Codes faults =
          Among({{is_searching, CKR_OPERATION_ACTIVE}, {is_bad, CKR_ATTRIBUTE_VALUE_INVALID}});
      if (Expect(code, faults) && code == CKR_OK) model_->is_searching = true;
    }
  }

  std::mt19937_64 random_{GetParam()};
  const Bytes context_ = Bytes(256);
  std::vector<KnownObject> objects_;
  std::map<CK_SESSION_HANDLE, Model> sessions_;
  CK_SESSION_HANDLE handle_ = 0, closed_ = 0;
  Model* model_ = nullptr;  // Null for a handle of no session.
};

TEST_P(Pkcs11MisuseTest, GetsTheStandardsCodes) {
  for (int call = 0; call < kCalls; ++call) {
    Step();
    ASSERT_FALSE(HasFailure()) << "at call " << call;
  }
  // The series must have reached the faults that lie deepest.
  for (const CK_RV code : {CKR_BUFFER_TOO_SMALL, CKR_DATA_LEN_RANGE, CKR_ENCRYPTED_DATA_LEN_RANGE,
                           CKR_MECHANISM_PARAM_INVALID, CKR_ATTRIBUTE_SENSITIVE,
                           CKR_ATTRIBUTE_VALUE_INVALID, CKR_OPERATION_ACTIVE}) {
    EXPECT_GT(seen_[code], 0) << code;
  }
  EXPECT_GT(outputs_, 30);
  EXPECT_EQ(Sign(Find("ed"), {CKM_EDDSA}, {1}).output, SignWhole(copies_.at("ed"), {1}).output);
}

INSTANTIATE_TEST_SUITE_P(Seeded, Pkcs11MisuseTest, testing::Values(1));

}  // namespace
}  // namespace gpussl::test
