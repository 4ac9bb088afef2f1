#include "batching/payloads/key_order.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <unordered_map>

namespace gpussl::payloads {
namespace {

constexpr size_t kLongRun = 1024;  // Of one key. Longer ones would gain next to nothing.

bool GainsByOrder(const gpussl_payload& payload, const Survey& survey) {
  const auto is_all_rsa = [&](const Cost& cost) {
    return cost.messages == payload.count && cost.first_scheme != nullptr &&
           cost.first_scheme->algorithm == Algorithm::kRsa;
  };
  return survey.changes_of_key > payload.count / kLongRun + 1 && payload.count <= UINT32_MAX &&
         std::ranges::any_of(std::span(survey.costs).first(kDeviceFamilies), is_all_rsa);
}

}  // namespace

std::vector<uint32_t> OrderByKey(const gpussl_payload& payload, const Survey& survey) {
  if (!GainsByOrder(payload, survey)) return {};
  std::unordered_map<uint32_t, uint32_t> numbers;  // By handle, as the keys first appear.
  std::vector<uint32_t> keys(payload.count);
  std::vector<uint32_t> places;  // By number: first the counts, and then the next positions.
  for (size_t i = 0; i < payload.count; ++i) {
    const auto [entry, is_new] =
        numbers.try_emplace(payload.messages[i].private_key, static_cast<uint32_t>(places.size()));
    if (is_new) places.push_back(0);
    keys[i] = entry->second;
    ++places[keys[i]];
  }
  std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
  std::vector<uint32_t> order(payload.count);
  for (size_t i = 0; i < payload.count; ++i) order[places[keys[i]]++] = static_cast<uint32_t>(i);
  return order;
}

}  // namespace gpussl::payloads
