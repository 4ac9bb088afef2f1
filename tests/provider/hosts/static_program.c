// A program with its own copy of OpenSSL and of the C library, which reads the same openssl.cnf.
#include <openssl/evp.h>
#include <stdio.h>

int main(void) {
  unsigned char digest[EVP_MAX_MD_SIZE];
  if (EVP_Digest("", 0, digest, NULL, EVP_sha256(), NULL) != 1) return 1;
  return printf("%02x%02x\n", digest[0], digest[1]) < 0;
}
