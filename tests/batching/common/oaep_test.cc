// gpussl's OAEP decoding against OpenSSL's.
#include "batching/schemes/rsa/oaep.h"

#include <gtest/gtest.h>
#include <openssl/err.h>
#include <openssl/rsa.h>

#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

void Mask(std::span<uint8_t> masked, std::span<const uint8_t> seed, const EVP_MD* digest) {
  Bytes mask(masked.size());
  PKCS1_MGF1(mask.data(), std::ssize(mask), seed.data(), std::ssize(seed), digest);
  for (size_t i = 0; i < mask.size(); ++i) masked[i] ^= mask[i];
}

// ExpectAsOpenSsl takes a block before its masking, and returns whether it was valid.
bool ExpectAsOpenSsl(Bytes block, const EVP_MD* digest) {
  const auto size = static_cast<int>(block.size());
  const std::span<uint8_t> seed = std::span(block).subspan(1, EVP_MD_get_size(digest));
  const std::span<uint8_t> data = std::span(block).subspan(1 + seed.size());
  Mask(data, seed, digest);
  Mask(seed, data, digest);
  Bytes theirs(size);
  Bytes ours(size);
  const int length = RSA_padding_check_PKCS1_OAEP_mgf1(theirs.data(), size, block.data(), size,
                                                       size, nullptr, 0, digest, nullptr);
  ERR_clear_error();
  const OaepMessage message = DecodeOaep(seed.size(), block, ours.data());
  EXPECT_EQ(message.valid, length >= 0 ? ~0U : 0U);
  EXPECT_EQ(message.length, static_cast<uint32_t>(std::max(length, 0)));
  EXPECT_EQ(ours, theirs);
  return length >= 0;
}

TEST(OaepTest, EveryLengthAndEveryDamagedByte) {
  for (const EVP_MD* digest :
       {EVP_sha1(), EVP_sha224(), EVP_sha256(), EVP_sha384(), EVP_sha512()}) {
    const size_t digest_size = EVP_MD_get_size(digest);
    for (const size_t size : {2 * digest_size + 2, size_t{256}, size_t{257}}) {
      const auto block_of = [&](size_t length) {
        Bytes block = RandomBytes(size);
        block[0] = 0;
        EVP_Digest("", 0, &block[1 + digest_size], nullptr, digest, nullptr);
        std::fill_n(&block[1 + 2 * digest_size], size - length - 2 - 2 * digest_size, 0);
        block[size - length - 1] = 1;
        return block;
      };
      const size_t longest = size - 2 * digest_size - 2;
      for (size_t length = 0; length <= longest; ++length) {
        EXPECT_TRUE(ExpectAsOpenSsl(block_of(length), digest)) << length;
      }
      for (size_t at = 0; at < size; ++at) {
        for (const uint8_t change : {1, 2}) {
          Bytes block = block_of(longest / 2 * (change - 1));
          block[at] ^= change;
          ExpectAsOpenSsl(block, digest);
        }
      }
    }
  }
}

}  // namespace
}  // namespace gpussl::test
