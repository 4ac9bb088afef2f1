#include "batching/schemes/mldsa/family.h"

#include <algorithm>
#include <array>

#include "batching/schemes/mldsa/mldsa.h"
#include "cuda/device/mldsa_kernels.h"
#include "cuda/mldsa/key_setup.h"

namespace gpussl {
namespace {

static_assert(kMldsaDeterministic == mldsa::kDeterministic && kMldsaVariants == mldsa::kVariants);
static_assert(kMuBytes == sizeof(mldsa::Request::mu));

// The latency plan keeps room for each attempt's signature, and beyond this it wastes too many.
constexpr int kMostForLatency = 256;
// In a full launch most blocks skip their attempts, so a request takes about the mean number.
constexpr int kBusyBlocksEach = 5;

template <typename S>
class FamilyOf final : public Family {
 public:
  // The host takes longer to hash a payload and copy its signatures than the device to make them,
  // so only some of its streams have a launch at any time.
  [[nodiscard]] Streams StreamsFor(DeviceUse use) const override {
    return use == DeviceUse::kCalls ? Streams{.count = 8, .max_batch = 128}
                                    : Streams{.count = 12, .max_batch = 8192};
  }

  [[nodiscard]] std::vector<Plan> PlansFor(int /*size*/, const Limits& limits,
                                           int max_batch) const override {
    return {ForLatency(limits, std::min(max_batch, kMostForLatency)),
            ForThroughput(limits, max_batch)};
  }

  [[nodiscard]] std::span<const std::byte> TablesOf(int /*size*/) const override { return {}; }

  [[nodiscard]] std::optional<Prepared> Prepare(std::span<const uint8_t> key) const override {
    Prepared prepared = Blank();
    if (!mldsa::PrepareKey<S>(key, prepared.image)) return std::nullopt;
    return prepared;
  }

  [[nodiscard]] Prepared Sample(int /*size*/) const override {
    Prepared prepared = Blank();
    mldsa::PrepareSample<S>(prepared.image);
    return prepared;
  }

 private:
  static Prepared Blank() { return {0, WipedBytes(sizeof(mldsa::KeyImage<S>))}; }

  static Plan ForLatency(const Limits& limits, int most_tasks) {
    using Type = mldsa::LatencyKernel<S>;
    const Kernel kernel = KernelOf<Type>(mldsa::Kernels());
    return {.kernels = {kernel},
            .blocks = [](int, int tasks, const Limits&) { return Type::Blocks(tasks); },
            .wave = limits.multiprocessors * ResidentBlocks(limits, kernel) / kBusyBlocksEach + 1,
            .most_tasks = most_tasks,
            .workspace_bytes = Type::WorkspaceBytes(most_tasks)};
  }

  static Plan ForThroughput(const Limits& limits, int most_tasks) {
    using Type = mldsa::ThroughputKernel<S>;
    return {.kernels = {KernelOf<Type>(mldsa::Kernels())},
            .blocks = [](int, int tasks,
                         const Limits& of) { return Type::Blocks(tasks, of.multiprocessors); },
            .wave = mldsa::kLeastShare * mldsa::MostWarps(most_tasks, limits.multiprocessors),
            .most_tasks = most_tasks,
            .workspace_bytes = Type::WorkspaceBytes(most_tasks, limits.multiprocessors)};
  }
};

}  // namespace

// They are never destroyed, because a scheduler may outlast the program's static objects.
const Family& MldsaFamily(int set) {
  static const std::array<const Family*, 3> kFamilies = {
      new FamilyOf<mldsa::Set<0>>, new FamilyOf<mldsa::Set<1>>, new FamilyOf<mldsa::Set<2>>};
  return *kFamilies.at(set);
}

}  // namespace gpussl
