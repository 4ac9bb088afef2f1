#include "batching/schemes/ecdsa/family.h"

#include <cstring>

#include "batching/schemes/private_key.h"
#include "cuda/device/ecdsa_kernels.h"
#include "cuda/ec/setup.h"

namespace gpussl {
namespace {

template <typename Visit>
auto WithCurve(int size, const Visit& visit) {
  return size == 0 ? visit(ec::P256()) : visit(ec::P384());
}

template <typename K>
Family::Plan PlanOf(int wave, int max_batch) {
  return {.kernels = {KernelOf<K>(ec::Kernels())},
          .blocks = [](int /*kernel*/, int tasks, const Limits&) { return K::Blocks(tasks); },
          .wave = wave,
          .most_tasks = max_batch,
          .workspace_bytes = 0};
}

class Ecdsa final : public Family {
 public:
  // A lane of the batch API takes about as long over a launch as the GPU does, so there are many.
  [[nodiscard]] Streams StreamsFor(DeviceUse use) const override {
    return use == DeviceUse::kCalls ? Streams{32, 256} : Streams{16, 8192};
  }

  // A multiprocessor has four schedulers. Until each has a warp of the throughput plan, more tasks
  // take no longer. Most warps of the latency plan are waiting, so two blocks hardly meet.
  [[nodiscard]] std::vector<Plan> PlansFor(int size, const Limits& limits,
                                           int max_batch) const override {
    return WithCurve(size, [&]<typename Curve>(Curve) {
      return std::vector{
          PlanOf<ec::LatencyKernel<Curve>>(2 * limits.multiprocessors, max_batch),
          PlanOf<ec::ThroughputKernel<Curve>>(4 * simt::kWarp * limits.multiprocessors, max_batch)};
    });
  }

  // The pages of a table cost nothing until it is filled.
  [[nodiscard]] std::span<const std::byte> TablesOf(int size) const override {
    return WithCurve(size, []<typename Curve>(Curve) {
      static ec::Tables<Curve> tables;
      [[maybe_unused]] static const bool kIsFilled = (ec::FillTables(tables), true);
      return std::as_bytes(std::span(&tables, 1));
    });
  }

  [[nodiscard]] std::optional<Prepared> Prepare(std::span<const uint8_t> key) const override {
    const int size = key.size() == sizeof(ec::Number<ec::P256>) ? 0 : 1;
    Wiped<ec::KeyImage> image;
    const bool is_key =
        WithCurve(size, [&]<typename Curve>(Curve) { return ec::PrepareKey<Curve>(key, image); });
    WipeStack();
    if (!is_key) return std::nullopt;
    Prepared prepared = {size, WipedBytes(sizeof(ec::KeyImage))};
    std::memcpy(prepared.image.data(), static_cast<const ec::KeyImage*>(&image),
                sizeof(ec::KeyImage));
    return prepared;
  }

  [[nodiscard]] Prepared Sample(int size) const override {
    const size_t bytes =
        WithCurve(size, []<typename Curve>(Curve) { return sizeof(ec::Number<Curve>); });
    return Prepare(std::vector<uint8_t>(bytes, 1)).value();
  }
};

}  // namespace

const Family& EcdsaFamily() {
  static const Ecdsa kFamily;
  return kFamily;
}

}  // namespace gpussl
