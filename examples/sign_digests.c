// Signs many messages at once with the batch API. It needs no OpenSSL of its own.
//
//   cc sign_digests.c -lgpussl -o sign_digests
//   openssl dgst -sha256 -binary FILE... > digests
//   sign_digests key.pem < digests > signatures
//
// The RSA key may be PEM, DER, PKCS#12 or a reference, and any passphrase is in $KEY_PASSPHRASE.
// The signatures are PKCS#1 v1.5, back to back, as `openssl dgst -sha256 -sign` would make each.
#include <gpussl/gpussl.h>
#include <stdio.h>
#include <stdlib.h>

// A payload of tens of thousands keeps the GPU busy. To hide the reading and writing as well,
// submit the next one before waiting for this one.
enum { kDigestBytes = 32, kInAPayload = 65536 };

static void Require(int ok, const char* why) {
  if (ok != 0) return;
  fprintf(stderr, "sign_digests: %s\n", why);
  exit(1);
}

static void Check(gpussl_status status) { Require(status == GPUSSL_OK, gpussl_last_error()); }

int main(int argc, char** argv) {
  Require(argc == 2, "usage: sign_digests KEY < DIGESTS > SIGNATURES");
  gpussl_engine* engine = NULL;
  Check(gpussl_open(NULL, &engine));

  gpussl_message message = {.operation = GPUSSL_SIGN,
                            .padding = GPUSSL_PADDING_PKCS1,
                            .digest = GPUSSL_DIGEST_SHA256,
                            .input_length = kDigestBytes};
  Check(gpussl_key_load_file(engine, argv[1], getenv("KEY_PASSPHRASE"), &message.private_key));
  uint64_t signature_bytes = 0;
  Check(gpussl_output_size(engine, &message, &signature_bytes));

  // Each descriptor says where its input and its output are. These serve every payload.
  static gpussl_message messages[kInAPayload];
  for (size_t i = 0; i < kInAPayload; ++i) {
    messages[i] = message;
    messages[i].input_offset = i * kDigestBytes;
    messages[i].output_offset = i * signature_bytes;
  }
  static gpussl_result results[kInAPayload];
  static unsigned char digests[kInAPayload * kDigestBytes];
  unsigned char* signatures = calloc(kInAPayload, signature_bytes);
  Require(signatures != NULL, "out of memory");

  for (size_t size = sizeof(digests); size == sizeof(digests);) {
    size = fread(digests, 1, sizeof(digests), stdin);
    Require(ferror(stdin) == 0, "cannot read the digests");
    Require(size % kDigestBytes == 0, "the input is not whole SHA-256 digests");
    const size_t count = size / kDigestBytes;
    const gpussl_payload payload = {.input = digests,
                                    .input_size = size,
                                    .output = signatures,
                                    .output_size = count * signature_bytes,
                                    .messages = messages,
                                    .results = results,
                                    .count = count};
    gpussl_job* job = NULL;
    Check(gpussl_submit(engine, &payload, &job, NULL));
    Check(gpussl_wait(job));  // Its message names the first that failed.
    Require(fwrite(signatures, signature_bytes, count, stdout) == count && fflush(stdout) == 0,
            "cannot write the signatures");
  }
  free(signatures);
  gpussl_close(engine);
  return 0;
}
