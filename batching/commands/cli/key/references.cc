// gpussl key reference and gpussl key certify.
#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/certificates.h"
#include "batching/commands/cli/key/change.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/commands/cli/key/reference_file.h"

namespace gpussl::cli {

int WriteReferences(Arguments arguments) {
  Place place;
  std::optional<std::string> out;
  const std::vector<std::string> names = place.Parse(arguments, {{"out", Into(out)}});
  RequireNames(names);
  if (!out) throw UsageError("give --out");
  RequirePathForEach("--out", *out, names);

  const KeyFolder folder = place.Open(names);
  Transaction transaction;
  for (const std::string& name : names) {
    const std::string path = PathFor(*out, name);
    RequirePlaceForReference(path, place.folder);
    transaction.PutPublicFile(path, ReferenceFile(name, folder.Read(name), path));
  }
  transaction.Commit();
  transaction.Keep();
  return 0;
}

int CertifyKeys(Arguments arguments) {
  Place place;
  std::optional<std::string> cert, out;
  const std::vector<std::string> names =
      place.Parse(arguments, {{"cert", Into(cert)}, {"out", Into(out)}});
  RequireNames(names);
  if (!cert) throw UsageError("give --cert");
  RequirePathForEach("--cert", *cert, names);
  if (out) RequirePathForEach("--out", *out, names);
  std::map<std::string, Chain> chains;
  for (const std::string& name : names) chains[name] = ReadCertificates(PathFor(*cert, name));

  Change change(place, place.Open(names), "certify");
  for (const std::string& name : names) {
    StoredKey key = change.folder().Read(name);
    key.current.chain =
        ChainOf(FactsOf(key.current, name).public_info, chains[name], PathFor(*cert, name));
    if (out) {
      const std::string path = PathFor(*out, name);
      RequirePlaceForReference(path, place.folder);
      change.PutReference(path, ReferenceFile(name, key, path));
    }
    change.Put(name, std::move(key), Change::Rights::kKept);
  }
  return change.Commit("Stored the certificates of " + InWords(names) + ".\n");
}

}  // namespace gpussl::cli
