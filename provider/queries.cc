#include "provider/queries.h"

#include "batching/common/system/text.h"

namespace gpussl {

std::string WithoutGpussl(std::string_view query) {
  std::string result;
  ForEachPart(query, ',', [&](std::string_view clause) {
    std::string bare = Fold(clause);
    std::erase_if(bare, [](char c) { return c == ' ' || c == '\t' || c == '"' || c == '\''; });
    if (clause.data() != query.data()) result += ',';
    // "-provider" also cancels the same demand in the context's default query.
    const bool demands_offload = bare == "gpussl.offload" || bare == "gpussl.offload=yes";
    result += bare == "provider=gpussl" ? "-provider"
              : demands_offload         ? "-gpussl.offload"
                                        : clause;
  });
  return result;
}

}  // namespace gpussl
