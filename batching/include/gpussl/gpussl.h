/* gpussl's batch API: signatures, RSA decryption, AES, HMAC and TLS records for programs that hold
 * many messages at once. docs/batch-api.md is the reference. Any thread may call any function. */
#ifndef GPUSSL_GPUSSL_H
#define GPUSSL_GPUSSL_H

#include <stddef.h>
#include <stdint.h>

/* Programs may rely on this header for the name EVP_PKEY, but none needs OpenSSL's headers. */
#ifndef __has_include
#include <openssl/types.h>
#elif __has_include(<openssl/types.h>)
#include <openssl/types.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming): these are C's conventions. */
#pragma GCC visibility push(default)

typedef enum gpussl_status {
  GPUSSL_OK = 0,
  GPUSSL_BAD_ARGUMENT = 1,
  GPUSSL_BAD_DESCRIPTOR = 2, /* The payload was refused, and nothing was written. */
  GPUSSL_NO_RESOURCES = 3,   /* Memory, threads or descriptors ran out. */
  GPUSSL_DEVICE_ERROR = 4,   /* The GPU failed, and the CPU could not take over. */
  GPUSSL_BAD_PADDING = 5,    /* CBC or OAEP. */
  GPUSSL_BAD_RECORD = 6,     /* Its MAC, header or padding. */
  GPUSSL_BAD_INPUT = 7,      /* An RSA input does not fit the key. */
  GPUSSL_BAD_KEY = 8,        /* An RSA key's numbers do not fit each other. */
  GPUSSL_DAEMON_ERROR = 9    /* The daemon that holds the key did not answer, or refused. */
} gpussl_status;

typedef enum gpussl_operation {
  GPUSSL_AES_CBC_ENCRYPT = 1,
  GPUSSL_AES_CBC_DECRYPT = 2,
  GPUSSL_AES_CTR = 3, /* Either direction. */
  GPUSSL_AES_CFB_ENCRYPT = 4,
  GPUSSL_AES_CFB_DECRYPT = 5,
  GPUSSL_AES_OFB = 6, /* Either direction. */
  GPUSSL_HMAC_SHA1 = 7,
  /* Whole TLS 1.1 or 1.2 records of an AES-CBC-SHA suite, with their headers. */
  GPUSSL_SEAL_MAC_THEN_ENCRYPT = 8,
  GPUSSL_SEAL_ENCRYPT_THEN_MAC = 9,
  GPUSSL_OPEN_ENCRYPT_THEN_MAC = 10,
  GPUSSL_SIGN = 11, /* A digest, with RSA or ECDSA. */
  GPUSSL_RSA_SIGN = GPUSSL_SIGN,
  GPUSSL_RSA_DECRYPT = 12,
  GPUSSL_HMAC_SHA256 = 13,
  GPUSSL_SIGN_MESSAGE = 14 /* A whole message, with a key of any kind. */
} gpussl_operation;

typedef enum gpussl_padding {
  GPUSSL_PADDING_NONE = 0,
  GPUSSL_PADDING_PKCS7 = 1,        /* CBC. */
  GPUSSL_PADDING_PKCS1 = 2,        /* RSA, v1.5. Decryption rejects implicitly. */
  GPUSSL_PADDING_PSS = 3,          /* RSA signing. */
  GPUSSL_PADDING_X931 = 4,         /* RSA signing. */
  GPUSSL_PADDING_OAEP = 5,         /* RSA decryption, with no label. */
  GPUSSL_PADDING_TLS_PREMASTER = 6 /* RSA decryption. Bad padding gives random bytes. */
} gpussl_padding;

typedef enum gpussl_digest {
  GPUSSL_DIGEST_NONE = 0,
  GPUSSL_DIGEST_SHA1 = 1,
  GPUSSL_DIGEST_SHA224 = 2,
  GPUSSL_DIGEST_SHA256 = 3,
  GPUSSL_DIGEST_SHA384 = 4,
  GPUSSL_DIGEST_SHA512 = 5
} gpussl_digest;

/* Of an ECDSA signature. Raw is r and then s, each as long as the curve's order. */
typedef enum gpussl_encoding { GPUSSL_ENCODING_DER = 0, GPUSSL_ENCODING_RAW = 1 } gpussl_encoding;

typedef enum gpussl_memory { GPUSSL_MEMORY_PINNED = 1, GPUSSL_MEMORY_DEVICE = 2 } gpussl_memory;

#define GPUSSL_NO_SALT 0xffff

/* A message's descriptor. Fields that its operation does not use are ignored. */
typedef struct gpussl_message {
  uint64_t input_offset;
  uint64_t input_length;
  uint64_t output_offset; /* gpussl_output_size bytes from here are written. */
  uint64_t sequence;      /* Of a record. */
  uint32_t key_offset;    /* The AES key, in the key buffer: 16, 24 or 32 bytes. */
  uint32_t key_length;
  uint32_t mac_key_offset; /* The HMAC key, of any length. */
  uint32_t mac_key_length;
  uint8_t iv[16];
  __extension__ union {
    uint32_t private_key; /* A handle from gpussl_key_import or gpussl_key_load. */
    uint32_t rsa_key;
  };
  uint16_t salt_length; /* PSS: 0 for the digest's length, or GPUSSL_NO_SALT. */
  uint16_t tls_version; /* Of a record to seal, or the one that a premaster secret must hold. */
  uint8_t operation;    /* A gpussl_operation. */
  uint8_t padding;      /* A gpussl_padding. */
  uint8_t digest;       /* A gpussl_digest. */
  uint8_t content_type; /* Of a record to seal. */
  uint16_t encoding;    /* A gpussl_encoding. */
  uint16_t reserved;    /* Must be 0. */
} gpussl_message;

typedef struct gpussl_result {
  uint64_t length; /* Of the output. 0 unless the status is GPUSSL_OK. */
  gpussl_status status;
} gpussl_result;

/* Everything that a payload points to belongs to gpussl until gpussl_wait returns. */
typedef struct gpussl_payload {
  const void* input; /* Ordinary, pinned or device memory. */
  size_t input_size;
  void* output; /* Likewise. It may be the input buffer. */
  size_t output_size;
  const void* keys; /* This and the rest are in host memory. */
  size_t keys_size;
  const gpussl_message* messages;
  gpussl_result* results; /* In the messages' order. */
  size_t count;
} gpussl_payload;

typedef enum gpussl_key_trait {
  GPUSSL_KEY_SIGNS_DIGESTS = 1, /* Otherwise it takes GPUSSL_SIGN_MESSAGE alone. */
  GPUSSL_KEY_PADS = 2,
  GPUSSL_KEY_PSS_ONLY = 4,
  GPUSSL_KEY_HAS_ENCODINGS = 8,
  GPUSSL_KEY_IS_HELD = 16 /* By the daemon. */
} gpussl_key_trait;

/* What is public about a private key. The pointers last until it is forgotten. */
typedef struct gpussl_key_facts {
  const char* kind;          /* "rsa", "ecdsa", "eddsa" or "mldsa", as in the counters. */
  const uint8_t* public_key; /* A SubjectPublicKeyInfo, in DER. */
  size_t public_key_size;
  uint64_t longest_message;  /* That GPUSSL_SIGN_MESSAGE takes. */
  uint32_t signature_size;   /* The most. For RSA it is the modulus' size. */
  uint32_t raw_size;         /* Of a signature with GPUSSL_ENCODING_RAW. */
  uint32_t traits;           /* Any of gpussl_key_trait. */
  gpussl_digest only_digest; /* The one that an RSA-PSS key is restricted to, or none. */
} gpussl_key_facts;

typedef struct gpussl_engine gpussl_engine;
typedef struct gpussl_job gpussl_job;
struct evp_pkey_st; /* OpenSSL's EVP_PKEY. */

/* Says why this thread's last failed call failed. The text lasts until its next call. */
const char* gpussl_last_error(void);
const char* gpussl_status_text(gpussl_status status);

/* `settings` is null, or a null-terminated list of "name=value". With no usable GPU this succeeds,
 * and the CPU does the work. */
gpussl_status gpussl_open(const char* const* settings, gpussl_engine** engine);
/* Starts the GPUs now. Otherwise the first call that can use one does, which takes a while. */
gpussl_status gpussl_start_devices(gpussl_engine* engine);
/* Finishes what was submitted, and then frees the engine's keys and buffers. */
void gpussl_close(gpussl_engine* engine);

/* Buffers start as zeros and are wiped when freed. With no GPU both kinds are ordinary memory. */
gpussl_status gpussl_alloc(gpussl_engine* engine, gpussl_memory kind, size_t size, void** buffer);
gpussl_status gpussl_free(gpussl_engine* engine, void* buffer);
/* Copies between any two kinds of memory, and waits. */
gpussl_status gpussl_copy(gpussl_engine* engine, void* to, const void* from, size_t size);

/* Copies a private key. A handle is never 0. Payloads in flight keep a key that is forgotten. */
gpussl_status gpussl_key_import(gpussl_engine* engine, struct evp_pkey_st* key, uint32_t* handle);
/* The same for a key in PEM, DER or PKCS#12, in memory or in a file. `passphrase` may be null.
 * These two also take a reference to a key that the daemon holds, and ask the daemon for its use.
 */
gpussl_status gpussl_key_load(gpussl_engine* engine, const void* bytes, size_t size,
                              const char* passphrase, uint32_t* handle);
gpussl_status gpussl_key_load_file(gpussl_engine* engine, const char* path, const char* passphrase,
                                   uint32_t* handle);
gpussl_status gpussl_key_describe(gpussl_engine* engine, uint32_t handle, gpussl_key_facts* facts);
gpussl_status gpussl_key_forget(gpussl_engine* engine, uint32_t handle);

/* The same, for programs that want RSA alone: these refuse a key of any other kind. */
gpussl_status gpussl_rsa_import(gpussl_engine* engine, struct evp_pkey_st* key, uint32_t* handle);
gpussl_status gpussl_rsa_load(gpussl_engine* engine, const void* bytes, size_t size,
                              const char* passphrase, uint32_t* handle);
gpussl_status gpussl_rsa_load_file(gpussl_engine* engine, const char* path, const char* passphrase,
                                   uint32_t* handle);
gpussl_status gpussl_rsa_forget(gpussl_engine* engine, uint32_t handle);

/* The room that a message's output needs. It ignores the offsets. */
gpussl_status gpussl_output_size(gpussl_engine* engine, const gpussl_message* message,
                                 uint64_t* size);

/* Checks every descriptor, starts the work and returns. With GPUSSL_BAD_DESCRIPTOR it stores the
 * index in `refused`, unless that is null. */
gpussl_status gpussl_submit(gpussl_engine* engine, const gpussl_payload* payload, gpussl_job** job,
                            size_t* refused);
/* A descriptor that is readable once the job is done, or -1. It is closed by gpussl_wait. */
int gpussl_job_fd(gpussl_job* job);
/* Has `done(context)` called once the job is done, which needs no descriptor. That may be at once,
 * or on any thread, and is before gpussl_wait returns. It must be brief, and call nothing of
 * gpussl's. A job takes one such function. */
gpussl_status gpussl_job_notify(gpussl_job* job, void (*done)(void* context), void* context);
/* Sleeps until the job is done, and frees it. Returns the first status that is not GPUSSL_OK. */
gpussl_status gpussl_wait(gpussl_job* job);

/* Writes the engine's counters as JSON, as snprintf would, and returns their length. */
size_t gpussl_stats(gpussl_engine* engine, char* text, size_t size);

#pragma GCC visibility pop
/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
