// Reads a key, signs once, and prints its peak memory in KiB, its threads, and whether CUDA's
// driver is loaded. Like a C program, it does not load the C++ runtime.
#include <dlfcn.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int argc, char** argv) {
  BIO* const file = argc == 2 ? BIO_new_file(argv[1], "r") : nullptr;
  EVP_PKEY* const key = PEM_read_bio_PrivateKey(file, nullptr, nullptr, nullptr);
  EVP_MD_CTX* const digest = EVP_MD_CTX_new();
  unsigned char signature[1024] = {};
  size_t length = sizeof(signature);
  const unsigned char message[] = "once";
  if (key == nullptr || EVP_DigestSignInit(digest, nullptr, EVP_sha256(), nullptr, key) != 1 ||
      EVP_DigestSign(digest, signature, &length, message, sizeof(message)) != 1) {
    return 1;
  }

  FILE* const status = std::fopen("/proc/self/status", "r");
  if (status == nullptr) return 1;
  for (char line[256]; std::fgets(line, sizeof(line), status) != nullptr;) {
    if (std::strncmp(line, "VmHWM:", 6) == 0 || std::strncmp(line, "Threads:", 8) == 0) {
      std::printf("%ld ", std::strtol(std::strchr(line, ':') + 1, nullptr, 10));
    }
  }
  std::printf("%d\n", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr ? 1 : 0);
  std::fclose(status);
  EVP_MD_CTX_free(digest);
  EVP_PKEY_free(key);
  BIO_free(file);
}
