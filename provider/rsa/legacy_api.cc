#include "provider/rsa/legacy_api.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "provider/rsa/method.h"

namespace gpussl {
namespace {

// Both are set before the method is changed. Index 0 of a legacy key is the program's.
Routing* legacy_routing = nullptr;
int state_index = 0;

// OpenSSL calls these three for each key of the default library context, and for no other's.
void MakeState(void* /*key*/, void* /*state*/, CRYPTO_EX_DATA* data, int index, long /*unused*/,
               void* /*unused*/) noexcept try {
  auto state = std::make_unique<KeyState>(KeyOrigin{legacy_routing, nullptr});
  if (CRYPTO_set_ex_data(data, index, state.get()) == 1) std::ignore = state.release();
} catch (const std::bad_alloc&) {
  // This key stays on the CPU.
}

int KeepOwnState(CRYPTO_EX_DATA* copy, const CRYPTO_EX_DATA* /*original*/, void** state, int index,
                 long /*unused*/, void* /*unused*/) noexcept {
  *state = CRYPTO_get_ex_data(copy, index);
  return 1;
}

void FreeState(void* /*key*/, void* state, CRYPTO_EX_DATA* /*data*/, int /*index*/, long /*unused*/,
               void* /*unused*/) noexcept {
  delete static_cast<KeyState*>(state);
}

// A program's own method may be a copy of the changed one, and must keep its keys.
template <auto Ours, auto GetStock>
int OursOrStock(int length, const uint8_t* from, uint8_t* to, RSA* rsa, int padding) {
  auto* const state = static_cast<KeyState*>(RSA_get_ex_data(rsa, state_index));
  return state != nullptr && CanHookKey(rsa)
             ? Ours(*state, length, from, to, rsa, padding)
             : GetStock(OriginalRsaMethod())(length, from, to, rsa, padding);
}

bool IsWritable(const void* object) {
  const auto has_it_writable = [](dl_phdr_info* library, size_t /*size*/, void* address) {
    bool writable = false;
    for (const ElfW(Phdr) & part : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(address) - library->dlpi_addr - part.p_vaddr;
      if (offset >= part.p_memsz) continue;
      if (part.p_type == PT_GNU_RELRO) return 0;
      writable = writable || (part.p_type == PT_LOAD && (part.p_flags & PF_W) != 0);
    }
    return writable ? 1 : 0;
  };
  return dl_iterate_phdr(has_it_writable, const_cast<void*>(object)) != 0;
}

bool Protect(RSA_METHOD* method, int access) {
  constexpr size_t kChangedBytes = 5 * sizeof(void*);  // The name, and the four operations.
  const size_t offset = reinterpret_cast<uintptr_t>(method) % getpagesize();
  return mprotect(reinterpret_cast<char*>(method) - offset, offset + kChangedBytes, access) == 0;
}

bool ChangeStockMethod(Routing& routing) {
  legacy_routing = &routing;
  state_index = RSA_get_ex_new_index(0, nullptr, MakeState, KeepOwnState, FreeState);
  if (state_index < 0) throw std::bad_alloc();
  auto* const method = const_cast<RSA_METHOD*>(RSA_PKCS1_OpenSSL());
  // From OpenSSL 4.0 the method lies in memory that the loader has made read-only.
  const bool read_only = !IsWritable(method);
  if (read_only && !Protect(method, PROT_READ | PROT_WRITE)) return false;
  RSA_meth_set_priv_enc(method, OursOrStock<PrivateEncrypt, RSA_meth_get_priv_enc>);
  RSA_meth_set_priv_dec(method, OursOrStock<PrivateDecrypt, RSA_meth_get_priv_dec>);
  if (read_only) Protect(method, PROT_READ);
  return true;
}

}  // namespace

bool ServeLegacyApi(Routing& routing) {
  static const bool changed = ChangeStockMethod(routing);
  return changed;
}

}  // namespace gpussl
