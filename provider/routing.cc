#include "provider/routing.h"

#include "batching/common/system/sandbox.h"

namespace gpussl {
namespace {

std::optional<CpuReason> WhyNever(const Settings& settings) {
  if (!settings.problems.empty()) return CpuReason::kBadSetting;
  if (settings.offload == Offload::kNever) return CpuReason::kNever;
  if (IsProgramAmong(settings.skip_programs)) return CpuReason::kSkipped;
  return std::nullopt;
}

}  // namespace

Routing::Routing(const Settings& settings, Routing* next)
    : why_never(WhyNever(settings)),
      offload(why_never ? Offload::kNever : settings.offload),
      is_skipped(IsProgramAmong(settings.skip_programs)),
      gateway(settings.target),
      next_(next) {}

std::optional<CpuReason> Routing::WhyUnrouted(const Scheme& scheme) const {
  if (offload != Offload::kAuto) return why_never;
  QuietSpell& spell = Process::Current().quiet_spell();
  return spell.is_over() ? std::nullopt : spell.WhyQuiet(scheme);
}

void Routing::Forget(const Key& key) noexcept try {
  gateway.Get().Forget(key);
} catch (const std::bad_alloc&) {
  // Only a forked child allocates here, and it has no key on a device yet.
}

Routing& Routing::For(const Settings& settings) {
  static std::atomic<Routing*> all = nullptr;
  std::unique_ptr<Routing> fresh(new Routing(settings, all));
  for (Routing* each = fresh->next_; each != nullptr; each = each->next_) {
    if (each->why_never == fresh->why_never && each->offload == fresh->offload &&
        each->is_skipped == fresh->is_skipped && each->gateway.target() == settings.target) {
      return *each;
    }
  }
  while (!all.compare_exchange_weak(fresh->next_, fresh.get())) {
  }
  return *fresh.release();
}

}  // namespace gpussl
