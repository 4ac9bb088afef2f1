// gpussl key add and gpussl key generate.
#include <algorithm>

#include "batching/commands/cli/commands.h"
#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/certificates.h"
#include "batching/commands/cli/key/change.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/commands/cli/key/reference_file.h"
#include "batching/commands/cli/key/users.h"
#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/keys/key_file.h"
#include "batching/schemes/private_key.h"
#include "batching/schemes/rsa/soundness.h"

namespace gpussl::cli {
namespace {

// A server's old workers go on signing for as long as their connections last.
constexpr uint32_t kDefaultGrace = 24 * 60 * 60;

// What both actions are told.
struct Wishes {
  void Parse(Arguments arguments, std::vector<Option> options);
  [[nodiscard]] bool MayTakeRights() const { return users || sign_only || grace; }

  Place place;
  std::vector<std::string> names;
  std::optional<std::string> out, cert;
  std::optional<KeyTerms> users;
  bool sign_only = false, may_decrypt = false, replace = false;
  std::optional<uint32_t> grace;
};

void Wishes::Parse(Arguments arguments, std::vector<Option> options) {
  const auto allow = [this](const std::string& who) {
    AddUser(users ? *users : users.emplace(), who);
  };
  const auto set_grace = [this](const std::string& text) {
    grace = ParseNumber(text);
    if (!grace) throw std::invalid_argument("give a number of seconds");
  };
  options.insert(options.end(), {{"out", Into(out)},
                                 {"cert", Into(cert)},
                                 {"allow", allow},
                                 {"sign-only", &sign_only},
                                 {"may-decrypt", &may_decrypt},
                                 {"replace", &replace},
                                 {"grace", set_grace}});
  names = place.Parse(arguments, std::move(options));
  RequireNames(names);
  if (grace && !replace) throw UsageError("--grace goes with --replace");
  if (sign_only && may_decrypt) throw UsageError("give either --sign-only or --may-decrypt");
  if (out) RequirePathForEach("--out", *out, names);
  if (cert) RequirePathForEach("--cert", *cert, names);
}

struct NewKey {
  std::string name;
  StoredKey::Version version;
  std::string dh_parameters;
  bool sign_only = false;
};

NewKey ReadNewKey(const std::string& name, const std::string& path, const std::string* passphrase,
                  const Wishes& wishes) try {
  const SecretText file(ReadFile(path, kLargestKeyFile, Writer::kAwaited));
  const PkeyPtr key = DecodeKeyForCommand(file, passphrase, path);
  NewKey made = {name, {std::make_shared<WipedBytes>(Pkcs8Of(key.get()))}};
  const KeyFacts facts = FactsOf(made.version, path);
  RequireSoundIfRsa(key.get());

  PublicBlocks beside = PublicBlocksBesideKey(file, passphrase, path, !wishes.cert);
  made.dh_parameters = std::move(beside.dh_parameters);
  if (file.starts_with(kHeldKeyHeading)) {
    // Another folder's file has a limit on the key, and the certificates of earlier keys too.
    const StoredKey held = ParseStoredKey(BytesIn(file));
    made.sign_only = held.terms.sign_only;
    beside.certificates = held.current.chain;
  }
  const std::string source = wishes.cert ? PathFor(*wishes.cert, name) : path;
  made.version.chain = ChainOf(
      facts.public_info, wishes.cert ? ReadCertificates(source) : beside.certificates, source);
  return made;
} catch (const std::invalid_argument& error) {
  throw std::runtime_error("cannot use " + path + ": " + error.what());
}

// Succeed makes `version` the current key. One that was held before keeps its chain, unless it
// comes with another.
void Succeed(StoredKey& key, StoredKey::Version version, const std::string& name,
             const Wishes& wishes) {
  const Fingerprint fingerprint = FactsOf(version, name).fingerprint;
  const auto is_same = [&](const StoredKey::Version& other) {
    const std::optional<KeyFacts> facts = FactsIfKnown(other);
    return facts && facts->fingerprint == fingerprint;
  };
  if (!is_same(key.current) && !wishes.replace) {
    throw std::runtime_error("another key is already held as " + name +
                             "; give --replace, or choose another name. gpussl key reference "
                             "writes that key's reference");
  }
  if (is_same(key.current) && wishes.grace) {
    Say("this is the key that was already held as " + name + ", so it goes on working");
  }
  // Nothing revives a key with no grace, not even a clock that is set back.
  const uint32_t grace = wishes.grace.value_or(kDefaultGrace);
  key.current.works_until = grace == 0 ? 0 : std::time(nullptr) + 1 + grace;
  if (wishes.grace) {
    for (StoredKey::Version& older : key.replaced) {
      older.works_until = std::min(older.works_until, key.current.works_until);
    }
  }
  key.replaced.insert(key.replaced.begin(), std::move(key.current));
  if (const auto same = std::ranges::find_if(key.replaced, is_same); same != key.replaced.end()) {
    if (version.chain.empty()) version.chain = std::move(same->chain);
    key.replaced.erase(same);
  }
  key.current = std::move(version);
}

std::string ReportOn(const std::string& name, const StoredKey& key, const Wishes& wishes) {
  const KeyFacts facts = FactsOf(key.current, name);
  const bool has_any_size = facts.scheme->input == InputKind::kBlock;
  std::string report =
      "Added " + name + ", " +
      (has_any_size ? "of " + facts.Size() + " bits" : std::string(facts.scheme->title)) +
      ", for " + UsersInWords(key.terms, ", ") + (key.terms.sign_only ? ", to sign only" : "") +
      ". Use " + PathFor(*wishes.out, name) + " as its file.\n";
  if (wishes.replace && !key.replaced.empty() && key.replaced[0].IsInGrace()) {
    report += "The key that it replaced works until " + InUtc(key.replaced[0].works_until) +
              "; reload its servers before then.\n";
  }
  return report;
}

int StoreInFolder(const std::vector<NewKey>& keys, const Wishes& wishes, const char* action) {
  Change change(wishes.place, wishes.place.OpenOrMake(), action);
  std::string report = "Added " + InWords(wishes.names) + ".\n";
  for (const auto& [name, version, dh_parameters, was_sign_only] : keys) {
    const bool is_known = change.folder().StatusOf(name).has_value();
    StoredKey key = is_known ? change.folder().Read(name) : StoredKey{.current = version};
    if (is_known) Succeed(key, version, name, wishes);
    const bool sign_only =
        wishes.sign_only || ((key.terms.sign_only || was_sign_only) && !wishes.may_decrypt);
    key.terms = wishes.users.value_or(key.terms);
    key.terms.sign_only = sign_only;

    const std::string path = PathFor(*wishes.out, name);
    change.PutReference(path, ReferenceFile(name, key, path, dh_parameters));
    if (keys.size() == 1) report = ReportOn(name, key, wishes);
    change.Put(name, std::move(key),
               is_known && (wishes.MayTakeRights() || was_sign_only) ? Change::Rights::kMayShrink
                                                                     : Change::Rights::kKept);
  }
  return change.Commit(report + (IsFolderClaimed(change.folder())
                                     ? "The daemon holds it now.\n"
                                     : "No daemon is serving " + wishes.place.folder + " yet.\n"));
}

int Store(const std::vector<NewKey>& keys, const Wishes& wishes, const char* action) {
  const bool had_folder = KeyFolder::Open(wishes.place.folder).has_value();
  try {
    return StoreInFolder(keys, wishes, action);
  } catch (const std::exception&) {
    if (!had_folder) rmdir(wishes.place.folder.c_str());
    throw;
  }
}

const Scheme& SchemeToGenerate(const std::string& type) {
  const Scheme* const scheme = SchemeNamed(Fold(type));
  if (scheme != nullptr && scheme->can_generate) return *scheme;
  throw std::invalid_argument("give one of " + TypesToGenerate());
}

}  // namespace

std::string TypesToGenerate() {
  std::string types;
  for (const Scheme& each : Schemes()) {
    if (each.can_generate) types.append(types.empty() ? "" : ", ").append(each.name);
  }
  return types;
}

int AddKeys(Arguments arguments) {
  Wishes wishes;
  std::optional<std::string> in, pass;
  wishes.Parse(arguments, {{"in", Into(in)}, {"pass", Into(pass)}});
  if (!in || !wishes.out) throw UsageError("give both --in and --out");
  RequirePathForEach("--in", *in, wishes.names);

  const SecretText passphrase(pass ? PassphraseFrom(*pass) : "");
  std::vector<NewKey> keys;
  for (const std::string& name : wishes.names) {
    keys.push_back(ReadNewKey(name, PathFor(*in, name), pass ? &passphrase : nullptr, wishes));
    RequirePlaceForReference(PathFor(*wishes.out, name), wishes.place.folder);
  }
  return Store(keys, wishes, "add");
}

int GenerateKeys(Arguments arguments) {
  Wishes wishes;
  const Scheme* scheme = nullptr;
  wishes.Parse(arguments,
               {{"type", [&](const std::string& type) { scheme = &SchemeToGenerate(type); }}});
  if (scheme == nullptr || !wishes.out) throw UsageError("give both --type and --out");
  if (wishes.cert) {
    throw UsageError("no certificate can be a new key's yet; give it later to gpussl key certify");
  }

  std::vector<NewKey> keys;
  for (const std::string& name : wishes.names) {
    RequirePlaceForReference(PathFor(*wishes.out, name), wishes.place.folder);
    keys.push_back({name, {std::make_shared<WipedBytes>(Pkcs8Of(GenerateKey(*scheme).get()))}});
  }
  return Store(keys, wishes, "generate");
}

}  // namespace gpussl::cli
