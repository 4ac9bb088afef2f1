// gpussl key allow and gpussl key deny.
#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/change.h"
#include "batching/commands/cli/key/users.h"
#include "batching/common/system/say.h"

namespace gpussl::cli {
namespace {

// Success must mean that the user has lost the key.
void RequireNoPatternAdmits(const KeyTerms& terms, const std::string& who) {
  for (const std::string& pattern : terms.remote_users) {
    if (KeyTerms{.remote_users = {pattern}}.AllowsRemote(who)) {
      throw std::runtime_error(who + " would still be allowed as " + pattern + "; deny that too");
    }
    if (IsRemoteUser(who) && KeyTerms{.remote_users = {who}}.AllowsRemote(pattern)) {
      throw std::runtime_error(pattern + " would still be allowed; deny that too");
    }
  }
}

int ChangeUsers(Arguments arguments, bool allows) {
  Place place;
  const std::vector<std::string> words = place.Parse(arguments, {});
  if (words.size() < 2) throw UsageError("give the key's name, and then users");
  const std::string& name = words[0];
  const std::span users = std::span(words).subspan(1);
  RequireNames({name});

  Change change(place, place.Open({name}), allows ? "allow" : "deny");
  StoredKey key = change.folder().Read(name);
  std::string report;
  std::vector<std::string> unchanged;
  for (const std::string& who : users) {
    try {
      const bool is_changed = allows ? AddUser(key.terms, who) : DropUser(key.terms, who);
      if (is_changed) continue;
      unchanged.push_back(who);
      report += Printable(who) + (allows ? " was" : " was not") + " on the list.\n";
    } catch (const std::invalid_argument& error) {
      throw UsageError("the user \"" + Printable(who) + "\" is wrong: " + error.what());
    }
  }
  if (!allows) {
    for (const std::string& who : users) RequireNoPatternAdmits(key.terms, who);
    for (const std::string& who : unchanged) RequireNoNumberMayBe(key.terms, who);
  }
  report += name + " is for " + UsersInWords(key.terms, ", ") + ".\n";
  change.Put(name, std::move(key), allows ? Change::Rights::kKept : Change::Rights::kMayShrink);
  return change.Commit(report);
}

}  // namespace

int AllowUsers(Arguments arguments) { return ChangeUsers(arguments, /*allows=*/true); }
int DenyUsers(Arguments arguments) { return ChangeUsers(arguments, /*allows=*/false); }

}  // namespace gpussl::cli
