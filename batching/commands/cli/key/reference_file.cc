#include "batching/commands/cli/key/reference_file.h"

#include <fcntl.h>

#include <filesystem>

#include "batching/commands/cli/key/certificates.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"
#include "batching/keys/reference.h"

namespace gpussl::cli {
namespace {

std::string ContentOf(const std::string& path) {
  std::error_code absent;
  const bool has_none = NamesDescriptor(path) || !std::filesystem::is_regular_file(path, absent);
  return has_none ? "" : ReadFile(path, kLargestKeyFile);
}

// Anything else may be the only copy of a key.
void RequireReferenceOrNothing(const std::string& path) {
  const SecretText file(ContentOf(path));
  if (Trim(WithoutByteOrderMark(file)).empty()) return;
  std::string what = "is not a reference";
  try {
    if (KeyBlocksIn(file) <= 1 && FindReference(file)) return;
  } catch (const std::invalid_argument& error) {
    what = std::string("is a reference that cannot be read (") + error.what() + ")";
  }
  throw std::runtime_error(path + " exists and " + what + "; move it or choose another --out");
}

bool Keeps(const StoredKey& key, const Chain& chain) {
  return std::ranges::count(key.replaced, chain, &StoredKey::Version::chain) != 0;
}

}  // namespace

void RequirePlaceForReference(const std::string& path, const std::string& keys_folder) {
  if (NamesDescriptor(path)) return;
  const std::filesystem::path folder = std::filesystem::absolute(FollowLinks(path)).parent_path();
  if (std::error_code absent; std::filesystem::equivalent(folder, keys_folder, absent)) {
    throw std::runtime_error("servers cannot read " + keys_folder + "; choose another --out");
  }
  if (faccessat(AT_FDCWD, folder.c_str(), W_OK, AT_EACCESS) != 0)
    ThrowErrno("cannot write " + path);
  RequireReferenceOrNothing(path);
}

std::string ReferenceFile(const std::string& name, const StoredKey& key, const std::string& path,
                          const std::string& dh_parameters) {
  const PublicBlocks earlier = PublicBlocksIn(ContentOf(path), path);
  if (!earlier.certificates.empty() && key.current.chain.empty()) {
    if (!Keeps(key, earlier.certificates)) {
      throw std::runtime_error(path + " has certificates that would be lost; give the key's " +
                               "certificates with --cert, or choose another --out");
    }
    Say(path + " loses the replaced key's certificates; if a server takes its certificate from " +
        "that file, give it the new one with gpussl key certify");
  }
  return ReferenceInPem({name, TruePublicInfoOf(key.current, name)}) + InPem(key.current.chain) +
         (dh_parameters.empty() ? earlier.dh_parameters : dh_parameters);
}

}  // namespace gpussl::cli
