// gpussl key list.
#include <iomanip>
#include <iostream>

#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/daemons.h"
#include "batching/commands/cli/key/facts.h"
#include "batching/commands/cli/key/place.h"
#include "batching/commands/cli/key/users.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {
namespace {

struct Listing {
  // Read says what is wrong with a key, and gives that as its error.
  std::optional<StoredKey> Read(const std::string& name, KeyFacts& facts, std::string& error) try {
    StoredKey key = folder->Read(name);
    facts = FactsOf(key.current, folder->PathOf(name));
    return key;
  } catch (const std::runtime_error& cause) {
    error = cause.what();
    Say(error);
    status = kExitFailure;
    return std::nullopt;
  }

  std::optional<KeyFolder> folder;
  std::vector<std::string> names;
  std::optional<std::map<std::string, uint64_t>> uses;
  int status = 0;
};

void PrintJson(Listing& listing) {
  JsonWriter json;
  json.Objects("keys", listing.names, [&](const std::string& name) {
    json.Add("name", name);
    KeyFacts facts;
    std::string error;
    const std::optional<StoredKey> key = listing.Read(name, facts, error);
    if (!key) return json.Add("error", error);
    DescribeKey(*key, json);
    if (listing.uses) json.Add("uses", (*listing.uses)[name]);
  });
  std::cout << json.Finish() << '\n';
}

void PrintTable(Listing& listing) {
  const std::string indented = " replaced";
  const size_t longest = std::ranges::max(listing.names, {}, &std::string::size).size();
  const auto width = static_cast<int>(std::max(longest, indented.size()));
  const auto row = [width](const auto& name, const auto& size, const auto& fingerprint,
                           const auto& count, const auto& rest) {
    std::cout << std::left << std::setw(width) << name << std::right << std::setw(9) << size << "  "
              << std::left << std::setw(64) << fingerprint << std::right << std::setw(12) << count
              << "  " << rest << '\n';
  };
  row("NAME", "SIZE", "SHA-256 FINGERPRINT", "USES", "ALLOWED");
  for (const std::string& name : listing.names) {
    KeyFacts facts;
    std::string error;
    const std::optional<StoredKey> key = listing.Read(name, facts, error);
    if (!key) continue;
    row(name, facts.Size(), InHex(facts.fingerprint),
        listing.uses ? std::to_string((*listing.uses)[name]) : "-",
        UsersInWords(key->terms, ",") + (key->terms.sign_only ? " sign-only" : ""));
    for (const StoredKey::Version& version : key->replaced) {
      const std::optional<KeyFacts> its = FactsIfKnown(version);
      row(indented, its ? its->Size() : "?", its ? InHex(its->fingerprint) : "?", "",
          version.IsInGrace() ? "works until " + InUtc(version.works_until) : "no longer works");
    }
  }
}

}  // namespace

int ListKeys(Arguments arguments) {
  Place place;
  bool in_json = false;
  Listing listing;
  listing.names = place.Parse(arguments, {{"json", &in_json}});
  if (listing.names.empty()) {
    listing.folder = KeyFolder::Open(place.folder);
    if (listing.folder) listing.names = listing.folder->Names();
  } else {
    RequireNames(listing.names);
    listing.folder = place.Open(listing.names);
  }
  if (!listing.names.empty()) listing.uses = FetchUses(*listing.folder, place.socket);
  if (in_json) {
    PrintJson(listing);
  } else if (listing.names.empty()) {
    std::cout << "There is no key in " << place.folder << ".\n";
  } else {
    PrintTable(listing);
  }
  return listing.status;
}

}  // namespace gpussl::cli
