// These decoders see every other key that a program loads. They allocate nothing for it, raise no
// error, and leave a file where OpenSSL's own reader of PEM would.
#include "provider/reference_decoder.h"

#include <openssl/core_names.h>
#include <openssl/core_object.h>
#include <openssl/params.h>
#include <openssl/proverr.h>

#include <array>
#include <string>

#include "batching/common/system/public_info.h"
#include "cuda/base/wiped.h"
#include "provider/adapter.h"
#include "provider/ecdsa_preference.h"
#include "provider/relay.h"

namespace gpussl {
namespace {

void* NewContext(void* provider_context) noexcept { return provider_context; }
void FreeContext(void* /*context*/) noexcept {}

int DoesSelection(void* /*provider_context*/, int selection) noexcept {
  return selection == 0 || HasPrivate(selection) ? 1 : 0;
}

// OpenSSL 3.0 would otherwise compare the first decoder's name with that of each kind of key, for
// each certificate. It adds a decoder of PEM without asking.
int MakesNoKey(void* /*provider_context*/, int /*selection*/) noexcept { return 0; }

int Refuse(const char* why) {
  RefuseReference(why);
  return 0;
}

// OpenSSL's own decoder would do for the current format. But OSSL_STORE decodes the DER in a second
// round, and drops that round's errors, so whatever can be wrong must be found here.
int FromPem(void* context, OSSL_CORE_BIO* file, int /*selection*/, OSSL_CALLBACK* give,
            void* receiver, OSSL_PASSPHRASE_CALLBACK* /*ask*/, void* /*asked*/) {
  const Core& core = Instance::From(context).core;
  Wiped<std::array<char, kLongestPemLine + 1>> line;
  const auto next_line = [&] { return core.ReadLine(file, line); };
  std::string der;
  try {
    const std::optional<Reference> reference = ReadReferenceBlock(std::cref(next_line));
    if (!reference) return 1;
    RequireOpenSslFor(SchemeOf(*reference));
    der = ReferenceInDer(*reference);
  } catch (const std::invalid_argument& error) {
    return Refuse(error.what());
  }
  int type = OSSL_OBJECT_PKEY;
  const OSSL_PARAM object[] = {
      OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
      OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_STRUCTURE,
                                       const_cast<char*>("PrivateKeyInfo"), 0),
      OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, der.data(), der.size()), OSSL_PARAM_END};
  return give(object, receiver);
}

// ReadDer returns nothing unless a reference comes next in the file. It reads no further than that.
std::optional<Reference> ReadDer(Instance& instance, OSSL_CORE_BIO* file) {
  const Core& core = instance.core;
  constexpr size_t kHeader = 4;
  Wiped<std::array<char, kReferenceHead>> buffer;
  if (core.Read(file, std::span(buffer).first(kHeader)).size() != kHeader) return std::nullopt;
  const size_t size = SizeOfSequence({buffer.data(), kHeader});
  if (size <= kHeader) return std::nullopt;
  const std::span<char> more = std::span(buffer).first(std::min(size, buffer.size()));
  const std::string_view head(buffer.data(),
                              kHeader + core.Read(file, more.subspan(kHeader)).size());
  if (!BeginsReference(head)) {
    NotePrivateKey(instance, KeyForm::kPkcs8, head);
    return std::nullopt;
  }
  std::string der(head);
  der.resize(size);
  der.resize(head.size() + core.Read(file, std::span(der).subspan(head.size())).size());
  return ParseReference(der);
}

int FromDer(const StockKeymgmt& kind, void* context, OSSL_CORE_BIO* file, int /*selection*/,
            OSSL_CALLBACK* give, void* receiver, OSSL_PASSPHRASE_CALLBACK* /*ask*/,
            void* /*asked*/) {
  Instance& instance = Instance::From(context);
  std::optional<Reference> reference;
  PkeyPtr public_key;
  try {
    reference = ReadDer(instance, file);
    if (!reference) return 1;
    RequireOpenSslFor(SchemeOf(*reference));
    if (!ShareAName(kind.names, ObjectOf(SplitPublicInfo(reference->public_info)))) return 1;
    public_key = PublicKeyOf(*reference, instance.core.context());
  } catch (const std::invalid_argument& error) {
    return Refuse(error.what());
  }
  KeyToLoad key = {&*reference, public_key.get(), &instance};
  int type = OSSL_OBJECT_PKEY;
  const OSSL_PARAM object[] = {
      OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
      OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE,
                                       const_cast<char*>(EVP_PKEY_get0_type_name(key.public_key)),
                                       0),
      OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_REFERENCE, &key, sizeof(key)), OSSL_PARAM_END};
  return give(object, receiver);
}

int LookAtSec1(void* context, OSSL_CORE_BIO* file, int /*selection*/, OSSL_CALLBACK* /*give*/,
               void* /*receiver*/, OSSL_PASSPHRASE_CALLBACK* /*ask*/, void* /*asked*/) {
  Instance& instance = Instance::From(context);
  Wiped<std::array<char, 8>> head;
  NotePrivateKey(instance, KeyForm::kSec1, instance.core.Read(file, head));
  return 1;
}

int ExportObject(void* /*context*/, const void* /*object*/, size_t /*size*/,
                 OSSL_CALLBACK* /*give*/, void* /*receiver*/) {
  return Refuse("the program has asked for another provider's kind of key");
}

}  // namespace

std::vector<OSSL_DISPATCH> PemDecoder() {
  return {
      QuickEntry<OSSL_FUNC_decoder_newctx_fn>(OSSL_FUNC_DECODER_NEWCTX, NewContext),
      QuickEntry<OSSL_FUNC_decoder_freectx_fn>(OSSL_FUNC_DECODER_FREECTX, FreeContext),
      QuickEntry<OSSL_FUNC_decoder_does_selection_fn>(OSSL_FUNC_DECODER_DOES_SELECTION, MakesNoKey),
      Entry<OSSL_FUNC_decoder_decode_fn, FromPem>(OSSL_FUNC_DECODER_DECODE),
      {0, nullptr}};
}

std::vector<OSSL_DISPATCH> DerDecoder(const StockKeymgmt& kind) {
  return {QuickEntry<OSSL_FUNC_decoder_newctx_fn>(OSSL_FUNC_DECODER_NEWCTX, NewContext),
          QuickEntry<OSSL_FUNC_decoder_freectx_fn>(OSSL_FUNC_DECODER_FREECTX, FreeContext),
          QuickEntry<OSSL_FUNC_decoder_does_selection_fn>(OSSL_FUNC_DECODER_DOES_SELECTION,
                                                          DoesSelection),
          KeyEntry<OSSL_FUNC_decoder_decode_fn, FromDer>(kind, OSSL_FUNC_DECODER_DECODE),
          Entry<OSSL_FUNC_decoder_export_object_fn, ExportObject>(OSSL_FUNC_DECODER_EXPORT_OBJECT),
          {0, nullptr}};
}

std::vector<OSSL_DISPATCH> Sec1Onlooker() {
  return {QuickEntry<OSSL_FUNC_decoder_newctx_fn>(OSSL_FUNC_DECODER_NEWCTX, NewContext),
          QuickEntry<OSSL_FUNC_decoder_freectx_fn>(OSSL_FUNC_DECODER_FREECTX, FreeContext),
          QuickEntry<OSSL_FUNC_decoder_does_selection_fn>(OSSL_FUNC_DECODER_DOES_SELECTION,
                                                          DoesSelection),
          Entry<OSSL_FUNC_decoder_decode_fn, LookAtSec1>(OSSL_FUNC_DECODER_DECODE),
          {0, nullptr}};
}

bool RefuseReference(const char* why) {
  ERR_raise_data(ERR_LIB_PROV, PROV_R_INVALID_KEY, "gpussl cannot load this key reference: %s",
                 why);
  return false;
}

}  // namespace gpussl
