// OSSL_STORE takes only DER from a file, and decodes that in a second round. So there are two
// decoders: from PEM to what passes for DER, and from that to a key.
//
// Both see every other key that a program loads. They allocate nothing for it, raise no error, and
// leave a file where OpenSSL's own reader of PEM would.
#include "provider/reference_decoder.h"

#include <openssl/core_names.h>
#include <openssl/core_object.h>
#include <openssl/params.h>
#include <openssl/proverr.h>

#include <array>
#include <string>

#include "batching/common/system/text.h"
#include "batching/keys/reference.h"
#include "cuda/base/wiped.h"
#include "provider/dispatch.h"
#include "provider/instance.h"
#include "provider/rsa_keymgmt.h"

namespace gpussl {
namespace {

constexpr char kStructure[] = "gpussl-reference";
// The first decoder puts this before the DER, so that the second need read no further in any other.
constexpr std::string_view kMark = "gpussl:";

void* NewContext(void* provider_context) noexcept { return provider_context; }
void FreeContext(void* /*context*/) noexcept {}

int DoesSelection(void* /*provider_context*/, int selection) noexcept {
  return selection == 0 || (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0 ? 1 : 0;
}

// OpenSSL 3.0 would otherwise compare the first decoder's name with that of each kind of key, for
// each certificate. It adds a decoder of PEM without asking.
int MakesNoKey(void* /*provider_context*/, int /*selection*/) noexcept { return 0; }

int Refuse(const char* why) {
  ERR_raise_data(ERR_LIB_PROV, PROV_R_INVALID_KEY, "gpussl cannot load this key reference: %s",
                 why);
  return 0;
}

Reference ParseQuietly(std::string_view der) {
  const ErrorsHidden hidden;
  return ParseReference(der);
}

int FromPem(void* context, OSSL_CORE_BIO* file, int /*selection*/, OSSL_CALLBACK* give,
            void* receiver, OSSL_PASSPHRASE_CALLBACK* /*ask*/, void* /*asked*/) {
  const Core& core = Instance::From(context).core;
  Wiped<std::array<char, 256>> line;
  const auto next_line = [&] { return core.ReadLine(file, line); };
  std::string data;
  try {
    const std::optional<std::string> der = ReadReferenceBlock(std::cref(next_line));
    if (!der) return 1;
    // OSSL_STORE would drop an error from the second round.
    std::ignore = ParseQuietly(*der);
    data = std::string(kMark) + *der;
  } catch (const std::invalid_argument& error) {
    return Refuse(error.what());
  }
  int type = OSSL_OBJECT_PKEY;
  const OSSL_PARAM object[] = {
      OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
      OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_STRUCTURE,
                                       const_cast<char*>(kStructure), 0),
      OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, data.data(), data.size()), OSSL_PARAM_END};
  return give(object, receiver);
}

int FromDer(void* context, OSSL_CORE_BIO* file, int /*selection*/, OSSL_CALLBACK* give,
            void* receiver, OSSL_PASSPHRASE_CALLBACK* /*ask*/, void* /*asked*/) {
  Instance& instance = Instance::From(context);
  std::array<char, kMark.size()> mark = {};
  if (instance.core.Read(file, mark) != kMark) return 1;
  std::string buffer(kLargestReference + 1, '\0');
  Reference reference;
  try {
    reference = ParseQuietly(instance.core.Read(file, buffer));
  } catch (const std::invalid_argument& error) {
    return Refuse(error.what());
  }
  KeyToLoad key = {&reference, &instance};
  int type = OSSL_OBJECT_PKEY;
  const OSSL_PARAM object[] = {
      OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
      OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE,
                                       const_cast<char*>(reference.is_pss ? "RSA-PSS" : "RSA"), 0),
      OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_REFERENCE, &key, sizeof(key)), OSSL_PARAM_END};
  return give(object, receiver);
}

int ExportObject(void* /*context*/, const void* /*object*/, size_t /*size*/,
                 OSSL_CALLBACK* /*give*/, void* /*receiver*/) {
  return Refuse("the program has asked for another provider's kind of key");
}

}  // namespace

const OSSL_ALGORITHM* ReferenceDecoders() {
  static const OSSL_DISPATCH kFromPem[] = {
      QuickEntry<OSSL_FUNC_decoder_newctx_fn>(OSSL_FUNC_DECODER_NEWCTX, NewContext),
      QuickEntry<OSSL_FUNC_decoder_freectx_fn>(OSSL_FUNC_DECODER_FREECTX, FreeContext),
      QuickEntry<OSSL_FUNC_decoder_does_selection_fn>(OSSL_FUNC_DECODER_DOES_SELECTION, MakesNoKey),
      Entry<OSSL_FUNC_decoder_decode_fn, FromPem>(OSSL_FUNC_DECODER_DECODE),
      {0, nullptr}};
  static const OSSL_DISPATCH kFromDer[] = {
      QuickEntry<OSSL_FUNC_decoder_newctx_fn>(OSSL_FUNC_DECODER_NEWCTX, NewContext),
      QuickEntry<OSSL_FUNC_decoder_freectx_fn>(OSSL_FUNC_DECODER_FREECTX, FreeContext),
      QuickEntry<OSSL_FUNC_decoder_does_selection_fn>(OSSL_FUNC_DECODER_DOES_SELECTION,
                                                      DoesSelection),
      Entry<OSSL_FUNC_decoder_decode_fn, FromDer>(OSSL_FUNC_DECODER_DECODE),
      Entry<OSSL_FUNC_decoder_export_object_fn, ExportObject>(OSSL_FUNC_DECODER_EXPORT_OBJECT),
      {0, nullptr}};
  static constexpr const char* kDerProperties =
      "provider=gpussl,input=der,structure=gpussl-reference";
  static const OSSL_ALGORITHM kDecoders[] = {
      {"DER", "provider=gpussl,input=pem", kFromPem, "A reference to a held key, from PEM"},
      {"RSA", kDerProperties, kFromDer, "A key that the gpussl daemon holds"},
      {}};
  return kDecoders;
}

}  // namespace gpussl
