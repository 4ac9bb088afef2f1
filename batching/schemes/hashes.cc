#include "batching/schemes/hashes.h"

#include <openssl/obj_mac.h>
#include <openssl/sha.h>

#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

template <typename State, auto kInit, auto kUpdate, auto kFinal>
void HashWith(Hash::Pieces pieces, uint8_t* digest) {
  Wiped<State> state;
  kInit(&state);
  for (const std::span<const uint8_t> piece : pieces) kUpdate(&state, piece.data(), piece.size());
  kFinal(digest, &state);
}

constexpr Hash kAll[kHashes] = {
    {"SHA1", NID_sha1, SHA_DIGEST_LENGTH, HashWith<SHA_CTX, SHA1_Init, SHA1_Update, SHA1_Final>},
    {"SHA224", NID_sha224, SHA224_DIGEST_LENGTH,
     HashWith<SHA256_CTX, SHA224_Init, SHA224_Update, SHA224_Final>},
    {"SHA256", NID_sha256, SHA256_DIGEST_LENGTH,
     HashWith<SHA256_CTX, SHA256_Init, SHA256_Update, SHA256_Final>},
    {"SHA384", NID_sha384, SHA384_DIGEST_LENGTH,
     HashWith<SHA512_CTX, SHA384_Init, SHA384_Update, SHA384_Final>},
    {"SHA512", NID_sha512, SHA512_DIGEST_LENGTH,
     HashWith<SHA512_CTX, SHA512_Init, SHA512_Update, SHA512_Final>},
};

}  // namespace

std::span<const Hash, kHashes> Hashes() { return kAll; }

}  // namespace gpussl
