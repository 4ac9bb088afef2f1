// gpussl key: the keys that only the daemon holds.
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <pwd.h>

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>

#include "batching/calls/client/target.h"
#include "batching/calls/daemon/admission.h"
#include "batching/commands/cli/options.h"
#include "batching/common/system/files.h"
#include "batching/common/system/say.h"
#include "batching/common/system/text.h"
#include "batching/common/system/unix_socket.h"
#include "batching/keys/key_file.h"
#include "batching/keys/key_folder.h"
#include "batching/keys/reference.h"
#include "batching/schemes/rsa/first_format.h"

namespace gpussl::cli {
namespace {

// What all three actions take.
struct Place {
  std::string folder = kDefaultKeyFolder;
  std::optional<std::string> socket;

  // Parse adds the options of one action, and returns the key's name if the action takes one.
  std::string Parse(Arguments arguments, std::vector<Option> options, bool takes_name) {
    options.push_back({"keys", [this](const std::string& path) { folder = path; }});
    options.push_back({"socket", [this](const std::string& path) { socket = path; }});
    std::vector<std::string> names;
    ParseOptions(arguments, options, takes_name ? &names : nullptr);
    if (!takes_name) return "";
    if (names.size() != 1) throw UsageError("give one name for the key");
    if (!IsKeyName(names[0])) throw UsageError(kKeyNameRule);
    return names[0];
  }
};

uid_t UserNamed(const std::string& name) {
  if (const passwd* const entry = getpwnam(name.c_str())) return entry->pw_uid;
  const std::optional<uint32_t> number = ParseNumber(name);
  if (!number || *number == static_cast<uid_t>(-1)) {
    throw std::invalid_argument("there is no such user");
  }
  return *number;
}

std::string NamesOf(const std::vector<uid_t>& users, const char* separator) {
  std::string text = std::ranges::count(users, 0) != 0 ? "root(anywhere)" : "root";
  for (const uid_t uid : users) {
    if (uid != 0) text += separator + UserName(uid);
  }
  return text;
}

// AskDaemon has the folder's daemon look at it now, and returns the uses of each key that it then
// holds. It returns nothing if no daemon is running.
std::optional<std::map<std::string, uint64_t>> AskDaemon(const Place& place,
                                                         const KeyFolder& folder) {
  const std::string socket = place.socket.value_or(folder.NotedSocket().value_or(DefaultSocket()));
  if (!ConnectTo(socket) && (errno == ENOENT || errno == ECONNREFUSED)) return std::nullopt;
  std::istringstream lines;
  try {
    lines.str(FetchStatus(socket, Hello::Purpose::kKeyUses));
  } catch (const std::runtime_error& error) {
    Say(error.what());
    return std::nullopt;
  }
  std::map<std::string, uint64_t> uses;
  std::string name;
  for (uint64_t count = 0; lines >> name >> count;) uses[name] = count;
  return uses;
}

// Describe goes by the bytes that will be stored, so that what it checks is what the daemon gets.
Reference Describe(const std::string& name, const EVP_PKEY* key, const WipedBytes& file) {
  const RsaPtr rsa = ParseStoredKey(file).Open();
  if (RSA_check_key(rsa.get()) != 1) {
    const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
    throw std::invalid_argument("its numbers do not fit each other (" +
                                std::string(reason != nullptr ? reason : "no reason given") + ")");
  }
  return ReferenceTo(name, key);
}

PkeyPtr ReadRsaKey(const std::string& path, const std::optional<std::string>& pass) {
  PkeyPtr key = ReadKey(path, pass);
  if (EVP_PKEY_is_a(key.get(), "RSA") != 1 && EVP_PKEY_is_a(key.get(), "RSA-PSS") != 1) {
    throw std::runtime_error(path + " is a key of the kind " + EVP_PKEY_get0_type_name(key.get()) +
                             ", and the daemon holds only RSA keys");
  }
  if (const int bits = EVP_PKEY_get_bits(key.get());
      bits < kLeastHeldBits || bits > kMostHeldBits) {
    throw std::runtime_error(path + " has " + std::to_string(bits) +
                             " bits, and the daemon holds keys of 512 to 16,384");
  }
  return key;
}

// Nothing but a lone reference is overwritten: anything else may be the only copy of a key.
void RequireReplaceable(const std::string& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return;
  std::string file = ReadFile(path, kLargestKeyFile);
  const std::string_view text = Trim(WithoutByteOrderMark(file));
  const bool is_lone = text.find("-----BEGIN ") == text.rfind("-----BEGIN ") && FindReference(text);
  const bool replaceable = text.empty() || is_lone;
  Wipe(file.data(), file.size());
  if (replaceable) return;
  throw std::runtime_error(path +
                           " exists and is not a reference; move it or choose another --out");
}

KeyTag TagOfStored(const std::string& name, const RsaPtr& key) {
  return TagOf(name, PublicInfoOf(RSA_get0_n(key.get()), RSA_get0_e(key.get())));
}

// The default folder belongs to the user that the systemd unit runs as.
KeyFolder FolderForAdding(const std::string& path) {
  const passwd* const daemon = path == kDefaultKeyFolder && geteuid() == 0
                                   ? getpwnam(Target().daemon_user.c_str())
                                   : nullptr;
  KeyFolder folder =
      KeyFolder::OpenOrMake(path, daemon != nullptr ? std::optional(daemon->pw_uid) : std::nullopt);
  folder.MakePrivate();
  return folder;
}

void Store(const KeyFolder& folder, const KeyTag& tag, const WipedBytes& file) {
  const std::string name(tag.name());
  folder.Lock();
  if (folder.StatusOf(name) &&
      TagOfStored(name, folder.Read(name).Open()).fingerprint != tag.fingerprint) {
    throw std::runtime_error("another key is already held as " + name +
                             "; choose another name, or run gpussl key remove first");
  }
  folder.Write(name, file);
}

int Add(Arguments arguments) {
  Place place;
  std::string in;
  std::string out;
  std::optional<std::string> pass;
  std::vector<uid_t> allowed;
  const auto allow = [&](const std::string& user) {
    if (const uid_t uid = UserNamed(user); std::ranges::count(allowed, uid) == 0) {
      allowed.push_back(uid);
    }
  };
  const std::string name = place.Parse(arguments,
                                       {{"in", [&](const std::string& path) { in = path; }},
                                        {"out", [&](const std::string& path) { out = path; }},
                                        {"pass", [&](const std::string& from) { pass = from; }},
                                        {"allow", allow}},
                                       /*takes_name=*/true);
  if (in.empty() || out.empty()) throw UsageError("give both --in and --out");

  const PkeyPtr key = ReadRsaKey(in, pass);
  const WipedBytes file = FormatStoredKey(key.get(), allowed);
  Reference reference;
  try {
    reference = ParseReference(ReferenceInDer(Describe(name, key.get(), file)));
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error("cannot hold " + in + ": " + error.what());
  }
  RequireReplaceable(out);
  const KeyFolder folder = FolderForAdding(place.folder);
  if (std::error_code absent; std::filesystem::equivalent(
          std::filesystem::absolute(out).parent_path(), place.folder, absent)) {
    throw std::runtime_error("servers cannot read " + place.folder + "; choose another --out");
  }
  Replacement replacement(out, 0644);
  replacement.VanishOnSignals();
  replacement.Write(ReferenceInPem(reference));
  Store(folder, reference.tag(), file);
  replacement.Commit();

  std::cout << "Added " << name << ", of " << EVP_PKEY_get_bits(key.get()) << " bits, for "
            << NamesOf(allowed, ", ") << ". Use " << out << " in place of " << in << ".\n";
  const auto uses = AskDaemon(place, folder);
  std::cout << (uses && uses->contains(name) ? "The daemon holds it now.\n"
                                             : "No daemon is serving " + place.folder + " yet.\n");
  return 0;
}

int Remove(Arguments arguments) {
  Place place;
  const std::string name = place.Parse(arguments, {}, /*takes_name=*/true);
  const std::optional<KeyFolder> folder = KeyFolder::Open(place.folder);
  if (folder) folder->Lock();
  if (!folder || !folder->StatusOf(name)) {
    throw std::runtime_error("there is no key " + name + " in " + place.folder);
  }
  folder->Remove(name);
  std::cout << "Removed " << name << ".\n";
  if (const auto uses = AskDaemon(place, *folder); uses && uses->contains(name)) {
    Say("the daemon still has a key of that name, from a credential or another folder");
  }
  return 0;
}

int List(Arguments arguments) {
  Place place;
  place.Parse(arguments, {}, /*takes_name=*/false);
  const std::optional<KeyFolder> folder = KeyFolder::Open(place.folder);
  const std::vector<std::string> names = folder ? folder->Names() : std::vector<std::string>();
  if (names.empty()) {
    std::cout << "There is no key in " << place.folder << ".\n";
    return 0;
  }
  const auto uses = AskDaemon(place, *folder).value_or(std::map<std::string, uint64_t>());
  const auto width =
      static_cast<int>(std::max<size_t>(std::ranges::max(names, {}, &std::string::size).size(), 4));
  const auto row = [width](const auto& name, const auto& bits, const auto& fingerprint,
                           const auto& count, const auto& users) {
    std::cout << std::left << std::setw(width) << name << std::right << std::setw(7) << bits << "  "
              << std::left << std::setw(64) << fingerprint << std::right << std::setw(14) << count
              << "  " << users << '\n';
  };
  row("NAME", "BITS", "SHA-256 FINGERPRINT", "USES", "ALLOWED");
  int status = 0;
  for (const std::string& name : names) {
    try {
      const StoredKey stored = folder->Read(name);
      const RsaPtr key = stored.Open();
      row(name, RSA_bits(key.get()), InHex(TagOfStored(name, key).fingerprint),
          uses.contains(name) ? std::to_string(uses.at(name)) : "-", NamesOf(stored.allowed, ","));
    } catch (const std::exception& error) {
      Say(error.what());
      status = kExitFailure;
    }
  }
  return status;
}

}  // namespace

int ManageKeys(Arguments arguments) {
  // The host's configuration may load gpussl, which would take a reference for a key.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  const std::string_view action = arguments.size() > 1 ? arguments[1] : "";
  if (action == "add") return Add(arguments.subspan(1));
  if (action == "list") return List(arguments.subspan(1));
  if (action == "remove") return Remove(arguments.subspan(1));
  throw UsageError("say add, list or remove");
}

}  // namespace gpussl::cli
