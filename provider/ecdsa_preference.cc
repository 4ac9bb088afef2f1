#include "provider/ecdsa_preference.h"

#include <dlfcn.h>
#include <openssl/objects.h>
#include <openssl/provider.h>
#include <sys/single_threaded.h>

#include <algorithm>
#include <atomic>

#include "batching/calls/routing/policy.h"
#include "batching/common/system/errors_hidden.h"
#include "batching/common/system/ossl_ptr.h"
#include "provider/instance.h"

namespace gpussl {
namespace {

// Neither comparison reaches the scalar. SEC 1 gives its length within the first 8 bytes, and
// PKCS#8 begins the curve's name within the first 19.
bool IsKeyOf(const Scheme& scheme, KeyForm form, std::string_view head) {
  if (form == KeyForm::kSec1) {
    const char start[] = {V_ASN1_INTEGER, 1, 1, V_ASN1_OCTET_STRING,
                          static_cast<char>((scheme.bits + 7) / 8)};
    const size_t at = head.size() > 1 && head[1] == '\x81' ? 3 : 2;
    return head.substr(std::min(at, head.size())).starts_with({start, sizeof(start)});
  }
  const ASN1_OBJECT* const curve = OBJ_nid2obj(OBJ_sn2nid(scheme.curve));
  const std::string_view name(reinterpret_cast<const char*>(OBJ_get0_data(curve)),
                              OBJ_length(curve));
  constexpr size_t kLatestName = 19;
  return head.substr(0, kLatestName + name.size()).find(name) != std::string_view::npos;
}

// The first flag stays clear once there has been a thread, and HAProxy starts one and joins it
// before it reads its keys. glibc keeps the count for debuggers, and reading it is no system call.
bool HasOneThread() {
  if (__libc_single_threaded != 0) return true;
  auto* const count = static_cast<unsigned*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));
  return count != nullptr && std::atomic_ref(*count).load() == 1;
}

// Nobody else may fetch while OpenSSL forgets our algorithms. Workers that share its heap have an
// allocator of their own.
bool IsAloneWithOpenSsl() {
  CRYPTO_malloc_fn allocate = nullptr;
  CRYPTO_get_mem_functions(&allocate, nullptr, nullptr);
  return allocate == CRYPTO_malloc && HasOneThread();
}

// OpenSSL asks a provider for its algorithms once, and again after it has failed its self-test.
void Prefer(Instance& instance) {
  const ErrorsHidden hidden;
  instance.prefers_ecdsa = true;
  instance.fails_self_test = true;
  OSSL_PROVIDER_self_test(instance.core.provider());
  instance.fails_self_test = false;
  // Of two key managements in OpenSSL's cache, a plain fetch finds the one that came first.
  EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(instance.core.context(), "EC", nullptr));
}

}  // namespace

void NotePrivateKey(Instance& instance, KeyForm form, std::string_view head) {
  if (instance.prefers_ecdsa || instance.routing->why_never) return;
  const bool gains = std::ranges::any_of(Schemes(), [=](const Scheme& scheme) {
    return scheme.curve != nullptr && scheme.has_kernel() &&
           scheme.nominal_cost >= kLeastWorthOffloading && IsKeyOf(scheme, form, head);
  });
  if (gains && IsAloneWithOpenSsl()) Prefer(instance);
}

int PassesSelfTest(void* provider_context) noexcept {
  return Instance::From(provider_context).fails_self_test ? 0 : 1;
}

}  // namespace gpussl
