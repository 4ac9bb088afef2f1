// The help of `gpussl key`.
#pragma once

#include <string_view>

namespace gpussl::cli {

// The table of schemes supplies what stands for this.
inline constexpr std::string_view kTypesInHelp = "{types}";

inline constexpr std::string_view kKeyHelp =
    R"(add NAME... --in KEY --out REFERENCE [--pass SOURCE] [OPTION]...
       gpussl key generate NAME... --type TYPE --out REFERENCE [OPTION]...
       gpussl key allow NAME WHO...
       gpussl key deny NAME WHO...
       gpussl key reference NAME... --out REFERENCE
       gpussl key certify NAME... --cert FILE [--out REFERENCE]
       gpussl key export NAME --out FILE --pass SOURCE [--fingerprint HEX]
       gpussl key list [NAME]... [--json]
       gpussl key remove NAME... [--replaced]

add copies a key into the daemon's folder, and generate makes one there. Both write a reference: a
file with no secret, which goes wherever the key's file went. reference writes it again, certify
gives a key its certificates, and export writes the key itself, encrypted. In a path, {} stands for
each NAME. WHO is a user of this host, or USER@HOST, where HOST may be a pattern such as web*.

Exits with 1 if nothing was changed. After remove, deny, or anything else that takes a right away,
0 means that no daemon signs under the old terms, and 3 that the change is stored but one still may.

  --in KEY           the key, in PEM, DER or PKCS#12; its certificates go into the reference
  --out FILE         the file to write; only an earlier reference is overwritten
  --pass SOURCE      the passphrase, as file:PATH or env:NAME
  --type TYPE        {types}
  --allow WHO        who may use the key; repeatable (default: the users that the name already has)
  --sign-only        the key may not decrypt; the name stays so until --may-decrypt
  --may-decrypt      undo --sign-only
  --cert FILE        the key's certificates, to keep with it and to put in the reference
  --replace          take the place of another key of that name
  --grace SECONDS    how long replaced keys go on working (default 86400)
  --fingerprint HEX  export a replaced key, by the start of its fingerprint
  --replaced         remove only the keys that this one has replaced
  --json             one line of JSON
  --keys DIR         the daemon's folder (default /var/lib/gpussl/keys)
  --socket PATH      the daemon to ask for counts of uses (default: the one that has the folder)

Example: sudo gpussl key add www --in www.key --out /etc/nginx/www.ref --allow www-data
)";

}  // namespace gpussl::cli
