// gpussl key remove: the only action that deletes a key.
#include "batching/commands/cli/key/actions.h"
#include "batching/commands/cli/key/change.h"

namespace gpussl::cli {

int RemoveKeys(Arguments arguments) {
  Place place;
  bool only_replaced = false;
  const std::vector<std::string> names = place.Parse(arguments, {{"replaced", &only_replaced}});
  RequireNames(names);
  Change change(place, place.Open(names), only_replaced ? "remove replaced" : "remove");
  if (!only_replaced) return change.Remove(names);

  size_t count = 0;
  for (const std::string& name : names) {
    StoredKey key = change.folder().Read(name);
    count += std::exchange(key.replaced, {}).size();
    change.Put(name, std::move(key), Change::Rights::kMayShrink);
  }
  return change.Commit("Removed " + std::to_string(count) + " replaced key(s).\n");
}

}  // namespace gpussl::cli
