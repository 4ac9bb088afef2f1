#include "batching/pkcs11/objects.h"

#include <openssl/rsa.h>

#include <algorithm>
#include <cstring>

#include "batching/common/system/der.h"
#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/private_context.h"
#include "batching/pkcs11/mechanisms.h"

namespace gpussl::pkcs11 {
namespace {

using Attributes = std::vector<Object::Attribute>;

constexpr size_t kIdBytes = 20;  // Knot takes no other length.
constexpr CK_ULONG kUsersCertificate = 1, kAuthoritysCertificate = 2;

std::string Number(CK_ULONG number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string Flag(bool is_set) { return {static_cast<char>(is_set ? CK_TRUE : CK_FALSE)}; }

std::string BigEndian(const BIGNUM* number) {
  std::string bytes(BN_num_bytes(number), '\0');
  BN_bn2bin(number, reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

template <typename T>
std::string InDer(int (*write)(const T*, uint8_t**), const T* value) {
  const int size = write(value, nullptr);
  if (size <= 0) throw std::bad_alloc();
  std::string bytes(size, '\0');
  auto* to = reinterpret_cast<uint8_t*>(bytes.data());
  write(value, &to);
  return bytes;
}

std::string InOctetString(std::string_view bytes) {
  const Der<ASN1_OCTET_STRING, ASN1_OCTET_STRING_it> string;
  SetBytes(string.get(), bytes);
  return string.Bytes();
}

Fingerprint Sha256(Hash::Pieces pieces) {
  Fingerprint digest = {};
  std::ranges::find(Hashes(), NID_sha256, &Hash::nid)->of(pieces, digest.data());
  return digest;
}

void Append(const Attributes& more, Attributes& to) {
  to.insert(to.end(), more.begin(), more.end());
}

void AppendFlags(std::initializer_list<CK_ATTRIBUTE_TYPE> types, bool is_set, Attributes& to) {
  for (const CK_ATTRIBUTE_TYPE type : types) to.push_back({type, Flag(is_set)});
}

// What differs between the kinds of key.
struct Numbers {
  CK_KEY_TYPE type;
  Attributes of_both, of_public;
  std::vector<CK_ATTRIBUTE_TYPE> secrets;
};

Numbers RsaNumbers(const PublicParts& parts) {
  const uint8_t* at = BytesIn(parts.key).data();
  const OsslPtr<RSA, RSA_free> rsa(d2i_RSAPublicKey(nullptr, &at, std::ssize(parts.key)));
  if (!rsa) RefuseAsDamaged();
  return {.type = CKK_RSA,
          .of_both = {{CKA_MODULUS, BigEndian(RSA_get0_n(rsa.get()))},
                      {CKA_PUBLIC_EXPONENT, BigEndian(RSA_get0_e(rsa.get()))},
                      {CKA_MODULUS_BITS, Number(RSA_bits(rsa.get()))}},
          .secrets = {CKA_PRIVATE_EXPONENT, CKA_PRIME_1, CKA_PRIME_2, CKA_EXPONENT_1,
                      CKA_EXPONENT_2, CKA_COEFFICIENT}};
}

Numbers CurveNumbers(CK_KEY_TYPE type, int curve_nid, const PublicParts& parts) {
  return {.type = type,
          .of_both = {{CKA_EC_PARAMS, InDer<ASN1_OBJECT>(i2d_ASN1_OBJECT, OBJ_nid2obj(curve_nid))}},
          .of_public = {{CKA_EC_POINT, InOctetString(parts.key)}},
          .secrets = {CKA_VALUE}};
}

Numbers MldsaNumbers(const Scheme& scheme, const PublicParts& parts) {
  // The sets are numbered from 1, and have 128, 192 and 256 bits.
  const CK_ULONG set = scheme.bits / 64 - 1;
  return {.type = kMldsaKeyType,
          .of_both = {{kParameterSetAttribute, Number(set)}},
          .of_public = {{CKA_VALUE, parts.key}},
          .secrets = {CKA_VALUE, kSeedAttribute}};
}

Numbers NumbersOf(const TokenKey& key) {
  switch (key.scheme().algorithm) {
    case kRsa:
      return RsaNumbers(key.parts());
    case kEcdsa:
      return CurveNumbers(CKK_EC, OBJ_sn2nid(key.scheme().curve), key.parts());
    case kEddsa:
      return CurveNumbers(CKK_EC_EDWARDS, NID_ED25519, key.parts());
    case kMldsa:
      return MldsaNumbers(key.scheme(), key.parts());
    default:
      throw std::invalid_argument("PKCS#11 has no such kind of key");
  }
}

std::string MechanismsFor(const TokenKey& key, CK_FLAGS functions) {
  std::string types;
  for (const Mechanism& each : Mechanisms()) {
    if (each.Suits(key) && (each.functions & functions) != 0) types += Number(each.type);
  }
  return types;
}

// Makes the objects of one listed key.
class Builder {
 public:
  // Java refuses a token on which two private keys share an ID, and one key may have two names.
  explicit Builder(std::shared_ptr<const TokenKey> key)
      : key_(std::move(key)),
        identity_(Sha256({BytesIn(key_->tag().name()), key_->tag().fingerprint})),
        id_(identity_.begin(), identity_.begin() + kIdBytes) {}

  // A certificate that cannot be read is left out.
  void AddCertificate(const std::string& der, size_t place) {
    X509* parsed = X509_new_ex(PrivateContext(), nullptr);
    const uint8_t* at = BytesIn(der).data();
    if (parsed == nullptr) throw std::bad_alloc();
    const bool is_read = d2i_X509(&parsed, &at, std::ssize(der)) != nullptr;
    const OsslPtr<X509, X509_free> certificate(parsed);
    if (!is_read) return;

    const bool is_own = place == 0;
    const std::string subject = InDer<X509_NAME>(i2d_X509_NAME, X509_get_subject_name(parsed));
    if (is_own) subject_ = subject;
    // Java renames the entries of certificates that share a label. No key's name has a space.
    const std::string label = name() + (is_own ? "" : " issuer " + std::to_string(place));
    Attributes attributes = {
        {CKA_LABEL, label},
        {CKA_ID, is_own ? id_ : ""},
        {CKA_SUBJECT, subject},
        {CKA_ISSUER, InDer<X509_NAME>(i2d_X509_NAME, X509_get_issuer_name(parsed))},
        {CKA_SERIAL_NUMBER, InDer<ASN1_INTEGER>(i2d_ASN1_INTEGER, X509_get0_serialNumber(parsed))},
        {CKA_VALUE, der},
        {CKA_CERTIFICATE_TYPE, Number(CKC_X_509)},
        {CKA_CERTIFICATE_CATEGORY, Number(is_own ? kUsersCertificate : kAuthoritysCertificate)},
        {CKA_TRUSTED, Flag(false)},
        {CKA_JAVA_MIDP_SECURITY_DOMAIN, Number(0)},
        {CKA_URL},
        {CKA_HASH_OF_SUBJECT_PUBLIC_KEY},
        {CKA_HASH_OF_ISSUER_PUBLIC_KEY},
        {CKA_PUBLIC_KEY_INFO, is_own ? key_->reference().public_info : ""}};
    objects_.push_back(Make(CKO_CERTIFICATE, label + der, std::move(attributes)));
  }

  // Finish adds the keys, which have the subject of their certificate.
  Objects Finish() {
    const Numbers numbers = NumbersOf(*key_);
    objects_.insert(objects_.begin(), {PrivateHalf(numbers), PublicHalf(numbers)});
    return std::move(objects_);
  }

 private:
  [[nodiscard]] const std::string& name() const { return key_->reference().name; }

  [[nodiscard]] Attributes OfBothHalves(const Numbers& numbers, CK_FLAGS functions) const {
    Attributes attributes = {{CKA_LABEL, name()},
                             {CKA_ID, id_},
                             {CKA_KEY_TYPE, Number(numbers.type)},
                             {CKA_SUBJECT, subject_},
                             {CKA_PUBLIC_KEY_INFO, key_->reference().public_info},
                             {CKA_KEY_GEN_MECHANISM, Number(CK_UNAVAILABLE_INFORMATION)},
                             {CKA_ALLOWED_MECHANISMS, MechanismsFor(*key_, functions)}};
    Append(numbers.of_both, attributes);
    AppendFlags({CKA_DERIVE, CKA_LOCAL}, false, attributes);
    return attributes;
  }

  // The key may have come from a file, and the daemon's operator can export it. So the token does
  // not claim that it has always been sensitive.
  [[nodiscard]] std::shared_ptr<const Object> PrivateHalf(const Numbers& numbers) const {
    Attributes attributes = OfBothHalves(numbers, CKF_SIGN | (key_->decrypts() ? CKF_DECRYPT : 0));
    AppendFlags({CKA_SIGN, CKA_SENSITIVE}, true, attributes);
    AppendFlags({CKA_DECRYPT}, key_->decrypts(), attributes);
    AppendFlags({CKA_SIGN_RECOVER, CKA_UNWRAP, CKA_EXTRACTABLE, CKA_ALWAYS_SENSITIVE,
                 CKA_NEVER_EXTRACTABLE, CKA_WRAP_WITH_TRUSTED, CKA_ALWAYS_AUTHENTICATE},
                false, attributes);
    for (const CK_ATTRIBUTE_TYPE type : numbers.secrets) attributes.push_back({type, "", true});
    return Make(CKO_PRIVATE_KEY, "", std::move(attributes));
  }

  [[nodiscard]] std::shared_ptr<const Object> PublicHalf(const Numbers& numbers) const {
    Attributes attributes = OfBothHalves(numbers, CKF_ENCRYPT);
    Append(numbers.of_public, attributes);
    AppendFlags({CKA_ENCRYPT}, !MechanismsFor(*key_, CKF_ENCRYPT).empty(), attributes);
    AppendFlags({CKA_VERIFY, CKA_VERIFY_RECOVER, CKA_WRAP, CKA_TRUSTED}, false, attributes);
    return Make(CKO_PUBLIC_KEY, "", std::move(attributes));
  }

  // `detail` tells the object from the key's others of its class.
  [[nodiscard]] std::shared_ptr<const Object> Make(CK_OBJECT_CLASS kind, const std::string& detail,
                                                   Attributes attributes) const {
    const Fingerprint digest = Sha256({identity_, BytesIn(Number(kind)), BytesIn(detail)});
    CK_OBJECT_HANDLE handle = 0;
    std::memcpy(&handle, digest.data(), sizeof(handle));
    attributes.insert(attributes.begin(), {CKA_CLASS, Number(kind)});
    Append({{kUniqueIdAttribute, InHex(digest)}, {CKA_START_DATE}, {CKA_END_DATE}}, attributes);
    AppendFlags({CKA_TOKEN}, true, attributes);
    AppendFlags({CKA_PRIVATE, CKA_MODIFIABLE, CKA_COPYABLE, CKA_DESTROYABLE}, false, attributes);
    attributes.shrink_to_fit();
    // A handle is never zero, and is positive to a language that has no unsigned numbers.
    return std::make_shared<Object>(Object{handle >> 1 | 1, kind, key_, std::move(attributes)});
  }

  const std::shared_ptr<const TokenKey> key_;
  const Fingerprint identity_;
  const std::string id_;
  std::string subject_;
  Objects objects_;
};

}  // namespace

const Object::Attribute* Object::Find(CK_ATTRIBUTE_TYPE type) const {
  const auto found = std::ranges::find(attributes, type, &Attribute::type);
  return found != attributes.end() ? &*found : nullptr;
}

bool Object::Matches(std::span<const CK_ATTRIBUTE> wanted) const {
  return std::ranges::all_of(wanted, [this](const CK_ATTRIBUTE& each) {
    const Attribute* const own = Find(each.type);
    return own != nullptr && !own->is_secret && own->bytes.size() == each.ulValueLen &&
           own->bytes == std::string_view(static_cast<const char*>(each.pValue), each.ulValueLen);
  });
}

// Each attribute gets its answer, whatever is wrong with the others.
CK_RV Object::Read(std::span<CK_ATTRIBUTE> wanted) const {
  CK_RV result = CKR_OK;
  for (CK_ATTRIBUTE& each : wanted) {
    const Attribute* const own = Find(each.type);
    CK_RV code = own == nullptr ? CKR_ATTRIBUTE_TYPE_INVALID : CKR_ATTRIBUTE_SENSITIVE;
    if (own != nullptr && !own->is_secret) {
      Output<char> output(static_cast<char*>(each.pValue), &each.ulValueLen);
      output.Put(own->bytes);
      code = output.code();
    }
    if (code == CKR_OK) continue;
    each.ulValueLen = CK_UNAVAILABLE_INFORMATION;
    if (result == CKR_OK) result = code;
  }
  return result;
}

Objects ObjectsOf(const std::shared_ptr<DaemonAccess>& daemon, const ListedKey& listed) {
  const ErrorsHidden hidden;
  try {
    Builder builder(std::make_shared<TokenKey>(daemon, listed));
    for (size_t i = 0; i < listed.chain.size(); ++i) builder.AddCertificate(listed.chain[i], i);
    return builder.Finish();
  } catch (const std::invalid_argument&) {
    return {};
  }
}

}  // namespace gpussl::pkcs11
