// The word that somebody meant.
#pragma once

#include <numeric>
#include <vector>

#include "batching/common/system/text.h"

namespace gpussl {

struct Spelling {
  std::string word;
  size_t edits = SIZE_MAX;  // Letters to add, drop or change.
};

inline Spelling NearestSpelling(std::string_view typed, const std::vector<std::string>& words) {
  Spelling nearest;
  for (const std::string& word : words) {
    std::vector<size_t> row(word.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : typed) {
      size_t diagonal = row[0]++;
      for (size_t i = 1; i < row.size(); ++i) {
        const size_t changed = diagonal + (word[i - 1] == letter ? 0 : 1);
        diagonal = row[i];
        row[i] = std::min({changed, row[i] + 1, row[i - 1] + 1});
      }
    }
    if (row.back() < nearest.edits) nearest = {word, row.back()};
  }
  return nearest;
}

}  // namespace gpussl
