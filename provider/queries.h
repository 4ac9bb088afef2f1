// Property queries that gpussl hands on.
#pragma once

#include <string>
#include <string_view>

namespace gpussl {

// WithoutGpussl drops a demand for gpussl from a property query, which the default provider goes on
// to use for digests.
std::string WithoutGpussl(std::string_view query);

}  // namespace gpussl
