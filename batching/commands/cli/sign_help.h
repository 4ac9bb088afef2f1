// The help that gpussl sign, gpussl decrypt and gpussl-mpi share.
#pragma once

#include <string_view>

namespace gpussl::cli {

inline constexpr std::string_view kSignHelp =
    R"(--key FILE --in FILE --out FILE [OPTION]...

sign takes digests or messages, and decrypt takes RSA ciphertexts. The outputs are in the same
order. An output file appears only once it is whole, and a decrypted one is for its owner alone.
Exits with 1, and leaves that file as it was, if anything fails, and with 2 on a wrong option.

  --key FILE      a key in PEM, DER or PKCS#12, or a reference to one that the daemon holds. sign
                  takes RSA, RSA-PSS and ECDSA keys, and with --messages Ed25519 and ML-DSA too
  --pass SOURCE   its passphrase: file:PATH (the first line) or env:NAME
  --padding NAME  required for RSA, and for no other key. sign: pkcs1, pss, or none for whole
                  blocks; decrypt: oaep, pkcs1 or none
  --encoding NAME for ECDSA: der (default), or raw for r and then s
  --digest NAME   sha1, sha224, sha256, sha384 or sha512 (default: sha256 for sign, sha1 for oaep)
  --in FILE       the input, or - for standard input
  --out FILE      the output, or - for standard output
  --format NAME   of both: raw (default) is bytes back to back; hex and base64 have one item to a
                  line of at most 1 MiB, and blank lines are skipped
  --messages      sign: line N is a message, and output N its signature; --format is for the output
  --blank-lines sign|skip
                  for a blank message that another follows, which is otherwise refused
  --lone-cr keep|split
                  for a CR within a message, which is otherwise refused
  --lengths FILE  also write each output's length in bytes, one number to a line
  --threads N     for the work on the CPU (default: one for each core, or one for each MPI rank)

Example: gpussl sign --key key.pem --padding pkcs1 --format hex --in digests --out signatures
Example: gpussl sign --key ed25519.ref --messages --format base64 --in lines --out -
Example: gpussl decrypt --key key.pem --padding oaep --format base64 --in - --out -
)";

}  // namespace gpussl::cli
