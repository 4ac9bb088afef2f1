// Programs that choose where OpenSSL's memory and their stacks lie.
#include <openssl/core_names.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <iostream>

#include "tests/provider/hosts/host.h"
#include "tests/support/streams.h"

namespace gpussl::test::host {
namespace {

// OpenSSL's heap, in memory that forked workers share. Nothing is ever given back.
struct SharedHeap {
  static void* Allocate(size_t size, const char* /*file*/, int /*line*/) {
    uint8_t* const block = heap->bytes + heap->used.fetch_add((size + 31) / 16 * 16);
    std::memcpy(block, &size, sizeof(size));
    return block + 16;
  }
  static void* Grow(void* old, size_t size, const char* file, int line) {
    size_t had = 0;
    if (old != nullptr) std::memcpy(&had, static_cast<uint8_t*>(old) - 16, sizeof(had));
    return std::memcpy(Allocate(size, file, line), old != nullptr ? old : "", std::min(had, size));
  }

  static inline SharedHeap* heap = nullptr;

  std::atomic<size_t> used;
  EVP_PKEY* keys[2];
  EVP_CIPHER_CTX* cipher;
  EVP_PKEY_CTX* decrypter;
  alignas(16) uint8_t bytes[256 << 20];
};

// Each object is made by one worker, after the fork, and used and freed by others.
void ShareTheHeap() {
  SharedHeap& heap = *(SharedHeap::heap = static_cast<SharedHeap*>(
                           mmap(nullptr, sizeof(SharedHeap), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)));
  Require(CRYPTO_set_mem_functions(SharedHeap::Allocate, SharedHeap::Grow,
                                   [](void*, const char*, int) {}) == 1,
          "setting the allocator");
  LoadConfiguration();
  const RawKey raws[] = {RawKey::Generate(256, 256), RawKey::Generate(256, 256)};
  const Bytes zeros(4096);
  InChild([&] {
    for (int i = 0; i < 2; ++i) heap.keys[i] = raws[i].Import(nullptr).release();
    heap.decrypter = EVP_PKEY_CTX_new(heap.keys[0], nullptr);
    heap.cipher = EVP_CIPHER_CTX_new();
    Require(EVP_PKEY_decrypt_init(heap.decrypter) == 1 &&
                EVP_EncryptInit_ex2(heap.cipher, EVP_aes_128_cbc(), zeros.data(), zeros.data(),
                                    nullptr) == 1,
            "setting up");
  });
  // Had a key's handle been kept with it, each worker would take another's for its own.
  for (int worker = 0; worker < 3; ++worker) {
    InChild([&] {
      Party party(nullptr, raws[0]);
      const Bytes ciphertext = party.Encrypt({1, 2, 3}).output;
      Bytes out(zeros.size());
      size_t size = out.size();
      for (const int i : {worker % 2, 1 - worker % 2}) {
        EVP_PKEY_up_ref(heap.keys[i]);
        party.key.reset(heap.keys[i]);
        Require(SignsCorrectly(party, raws[i]), "signing");
      }
      Require(EVP_PKEY_decrypt(heap.decrypter, out.data(), &size, ciphertext.data(), 64) == 1 &&
                  size == 3,
              "decrypting");
      int written = 0;
      EVP_EncryptUpdate(heap.cipher, out.data(), &written, zeros.data(), 4096);
      Require(std::equal(out.begin(), out.end(), EncryptRecord().begin() + 4096 * worker),
              "encrypting");
      std::cout << "worker " << worker << ": " << Count("rsa.device") << " on the device\n";
    });
  }
  InChild([&] {
    EVP_PKEY_CTX_free(heap.decrypter);
    EVP_CIPHER_CTX_free(heap.cipher);
    for (EVP_PKEY* key : heap.keys) EVP_PKEY_free(key);
  });
}

// The heap holds these keys once, and not twice.
void UseASecureHeap() {
  const auto* const heap_start = static_cast<const uint8_t*>(sbrk(0));
  Require(CRYPTO_secure_malloc_init(16 << 10, 16) != 0, "making a secure heap");
  {
    const OsslPtr<BIO, BIO_free> file(BIO_new_file(std::getenv("KEY"), "r"));
    std::deque<Party> parties;
    static uint8_t d[128];
    OSSL_PARAM request[] = {OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_D, d, sizeof(d)), OSSL_PARAM_END};
    while (parties.size() < 18) {
      Require(BIO_reset(file.get()) == 0, "rewinding");
      parties.emplace_back(nullptr,
                           PkeyPtr(PEM_read_bio_PrivateKey(file.get(), nullptr, nullptr, nullptr)));
    }
    for (const Party& party : parties) {
      Require(party.Verifies({1}, party.Sign({1}).output), "signing");
    }
    Require(EVP_PKEY_get_params(parties[0].key.get(), request) == 1, "reading d");
    const size_t heap_size = static_cast<const uint8_t*>(sbrk(0)) - heap_start;
    Require(memmem(heap_start, heap_size, d + 16, 64) == nullptr,
            "keeping d out of the ordinary heap");
  }
  std::cout << Stats() << '\n';
  OPENSSL_cleanup();
  // From OpenSSL 4.0 that leaves the heap open, with any provider.
  Require(OPENSSL_version_major() >= 4 || CRYPTO_secure_malloc_initialized() == 0,
          "closing the secure heap");
  _exit(0);
}

size_t StackOf(std::function<void()> operation) {
  constexpr size_t kSize = 256 << 10;
  constexpr uint8_t kPaint = 0xa5;
  Bytes stack(kSize, kPaint);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), kSize);
  // The thread's start and end would hide the difference, so the operation runs well below them.
  const auto run = [](void* function) -> void* {
    volatile uint8_t gap[32 << 10];
    gap[0] = 0;
    (*static_cast<std::function<void()>*>(function))();
    return gap[0] == 0 ? nullptr : function;
  };
  pthread_t thread = {};
  Require(pthread_create(&thread, &attributes, run, &operation) == 0, "starting a thread");
  pthread_join(thread, nullptr);
  return stack.end() - std::ranges::find_if(stack, [](uint8_t byte) { return byte != kPaint; });
}

// The operation is the process's first, so it also meets the daemon or starts the device. It is
// repeated until a process under offload=auto has become busy.
void MeasureStack() {
  const Signer signer(RawKey::OfSize(1024));
  const Parameters oaep = {{"pad-mode", "oaep"}};
  const Bytes ciphertexts[] = {signer.party.Encrypt({1}).output,
                               signer.party.Encrypt({1}, oaep).output};
  const std::map<std::string, std::function<void()>> operations = {
      {"sign", [&] { std::ignore = signer.party.Sign({1}); }},
      {"pkcs1", [&] { std::ignore = signer.party.Decrypt(ciphertexts[0]); }},
      {"oaep", [&] { std::ignore = signer.party.Decrypt(ciphertexts[1], oaep); }},
      {"cbc", EncryptRecord},
      {"hmac", AuthenticateRecord}};
  for (const auto& entry : operations) {
    InChild([&] {
      const size_t bytes = StackOf([&] {
        for (int i = std::stoi(std::getenv("REPEATS")); i > 0; --i) entry.second();
      });
      std::cout << '"' << entry.first << "_stack\": " << bytes << ", \"" << entry.first
                << "_device\": " << Count("rsa.device") + Count("aes.device") + Count("hmac.device")
                << '\n';
    });
  }
}

}  // namespace

Scenarios MemoryScenarios() {
  return {{"shared-heap", ShareTheHeap}, {"secure-heap", UseASecureHeap}, {"stack", MeasureStack}};
}

}  // namespace gpussl::test::host
