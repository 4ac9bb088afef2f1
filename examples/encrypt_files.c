// Encrypts many files at once with the batch API, each to FILE.enc:
//
//   openssl rand -hex 32 > secret
//   encrypt_files secret FILE...
//   openssl enc -d -aes-256-cbc -iter 1 -pass file:secret -in FILE.enc
//
// The secret must be random, not a password: one round of PBKDF2 gives each file its own key. As
// with `openssl enc`, nothing authenticates the result.
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <gpussl/gpussl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { kKeyBytes = 32, kIvBytes = 16, kSaltBytes = 8, kGroupFiles = 16384 };
static const uint64_t kGroupBytes = 256 << 20;

// The files of one payload. Each is encrypted in place, so it has room for its padding.
static struct {
  gpussl_message messages[kGroupFiles];
  gpussl_result results[kGroupFiles];
  unsigned char keys[kGroupFiles][kKeyBytes + kIvBytes];
  unsigned char salts[kGroupFiles][kSaltBytes];
  size_t count;
  uint64_t bytes;
} group;

static char secret[1024];

static void Require(int ok, const char* what, const char* why) {
  if (ok != 0) return;
  fprintf(stderr, "encrypt_files: %s: %s\n", what, why != NULL ? why : strerror(errno));
  exit(1);
}

static void Check(gpussl_status status) {
  Require(status == GPUSSL_OK, "gpussl", gpussl_last_error());
}

static void ReadSecret(const char* path) {
  FILE* file = fopen(path, "r");
  Require(file != NULL, path, NULL);
  if (fgets(secret, sizeof(secret), file) != NULL) secret[strcspn(secret, "\n")] = '\0';
  fclose(file);
  Require(strlen(secret) >= 32, path, "too short for a random secret; use openssl rand -hex 32");
}

static void Describe(gpussl_engine* engine, const char* path) {
  struct stat status;
  Require(stat(path, &status) == 0, path, NULL);
  Require(S_ISREG(status.st_mode), path, "not a regular file");
  const size_t i = group.count++;
  Require(RAND_bytes(group.salts[i], kSaltBytes) == 1 &&
              PKCS5_PBKDF2_HMAC(secret, -1, group.salts[i], kSaltBytes, 1, EVP_sha256(),
                                sizeof(group.keys[i]), group.keys[i]) == 1,
          path, "OpenSSL could not derive a key");

  gpussl_message* message = &group.messages[i];
  *message = (gpussl_message){.operation = GPUSSL_AES_CBC_ENCRYPT,
                              .padding = GPUSSL_PADDING_PKCS7,
                              .input_offset = group.bytes,
                              .input_length = (uint64_t)status.st_size,
                              .output_offset = group.bytes,
                              .key_offset = (uint32_t)(i * sizeof(group.keys[i])),
                              .key_length = kKeyBytes};
  memcpy(message->iv, group.keys[i] + kKeyBytes, kIvBytes);
  uint64_t room = 0;
  Check(gpussl_output_size(engine, message, &room));
  group.bytes += room;
}

static void Read(const char* path, unsigned char* to, size_t size) {
  FILE* file = fopen(path, "rb");
  Require(file != NULL, path, NULL);
  Require(fread(to, 1, size, file) == size && fgetc(file) == EOF, path,
          "it changed while being read");
  fclose(file);
}

static void Write(const char* path, const unsigned char* salt, const unsigned char* from,
                  size_t size) {
  char name[4096];
  Require(snprintf(name, sizeof(name), "%s.enc", path) < (int)sizeof(name), path,
          "the name is too long");
  FILE* file = fopen(name, "wbx");  // Never over an existing file.
  Require(file != NULL, name, NULL);
  const int written = fputs("Salted__", file) >= 0 &&
                      fwrite(salt, 1, kSaltBytes, file) == kSaltBytes &&
                      fwrite(from, 1, size, file) == size;
  if (fclose(file) == 0 && written != 0) return;
  const char* why = strerror(errno);
  remove(name);
  Require(0, name, why);
}

static void EncryptGroup(gpussl_engine* engine, char** paths) {
  void* buffer = NULL;
  Check(gpussl_alloc(engine, GPUSSL_MEMORY_PINNED, group.bytes, &buffer));
  unsigned char* data = buffer;
  for (size_t i = 0; i < group.count; ++i) {
    Read(paths[i], data + group.messages[i].input_offset, group.messages[i].input_length);
  }

  const gpussl_payload payload = {.input = data,
                                  .input_size = group.bytes,
                                  .output = data,
                                  .output_size = group.bytes,
                                  .keys = group.keys,
                                  .keys_size = sizeof(group.keys),
                                  .messages = group.messages,
                                  .results = group.results,
                                  .count = group.count};
  gpussl_job* job = NULL;
  Check(gpussl_submit(engine, &payload, &job, NULL));
  Check(gpussl_wait(job));

  for (size_t i = 0; i < group.count; ++i) {
    Write(paths[i], group.salts[i], data + group.messages[i].output_offset,
          group.results[i].length);
  }
  Check(gpussl_free(engine, buffer));
  OPENSSL_cleanse(&group, sizeof(group));
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: encrypt_files SECRET_FILE FILE...\n", stderr);
    return 2;
  }
  ReadSecret(argv[1]);
  gpussl_engine* engine = NULL;
  Check(gpussl_open(NULL, &engine));
  for (int first = 2, next = 2; first < argc; first = next) {
    while (next < argc && group.count < kGroupFiles && group.bytes < kGroupBytes) {
      Describe(engine, argv[next++]);
    }
    EncryptGroup(engine, argv + first);
  }
  OPENSSL_cleanse(secret, sizeof(secret));

  char stats[4096];
  gpussl_stats(engine, stats, sizeof(stats));
  puts(stats);
  gpussl_close(engine);
  return 0;
}
