// A key's users, as people name them.
#pragma once

#include <string>
#include <vector>

#include "batching/keys/stored_key.h"

namespace gpussl::cli {

// `who` is a name or a uid of this host, or else USER@HOST. These two return whether the terms have
// changed, and throw std::invalid_argument with the cause.
bool AddUser(KeyTerms& terms, const std::string& who);
bool DropUser(KeyTerms& terms, const std::string& who);
// This is for a user who was not on the list. It throws if one with no name there may be that user.
void RequireNoNumberMayBe(const KeyTerms& terms, const std::string& who);

// UsersOf gives those that the terms list, by name where they have one.
[[nodiscard]] std::vector<std::string> UsersOf(const KeyTerms& terms);
// UsersInWords begins with root, who needs no listing.
[[nodiscard]] std::string UsersInWords(const KeyTerms& terms, const char* separator);

}  // namespace gpussl::cli
