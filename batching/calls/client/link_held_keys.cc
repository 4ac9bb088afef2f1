// What a Link asks of the daemon itself, and not of its device.
#include <thread>

#include "batching/calls/channel/remote.h"
#include "batching/calls/client/key_proofs.h"
#include "batching/calls/client/link.h"

namespace gpussl {

// Every slot may be in flight to the device.
std::optional<uint32_t> Link::AwaitSlot(Time deadline) {
  for (;; std::this_thread::sleep_for(1ms)) {
    if (const std::optional<uint32_t> slot = slots_.Take()) return slot;
    if (IsLost() || Clock::now() >= deadline) break;
  }
  lost_ = true;
  return std::nullopt;
}

bool Link::AskMainThread(const SessionMessage& message, std::span<const Descriptor> files,
                         Time deadline) {
  std::vector<int> numbers;
  for (const Descriptor& file : files) numbers.push_back(file.get());
  // Linux names the real user unless it is told otherwise.
  const ucred self = {getpid(), geteuid(), getegid()};
  const ucred* const sender = self.uid != getuid() ? &self : nullptr;

  std::atomic<uint32_t>& state = ends_.channel.slots[message.index].state;
  state = kWaiting;
  for (bool is_sent = false; state == kWaiting;) {
    is_sent = is_sent || SendMessage(ends_.line->socket.get(), message, numbers, sender);
    const bool has_failed = !is_sent && errno != EAGAIN && errno != ETOOMANYREFS;
    if (!has_failed) FutexWait(state, kWaiting, Clock::now() + kBetweenLooks, sharing());
    if (state == kWaiting && (has_failed || Clock::now() >= deadline || IsLost())) {
      lost_ = true;
      return false;
    }
  }
  return true;
}

// Several threads may load one key at once, which does no harm.
std::optional<Link::Answer> Link::LoadHeldKey(Key& key, const KeyTag& tag, Time deadline,
                                              std::string_view remote_user) {
  using Kind = SessionMessage::Kind;
  std::optional<HandleTable::Binding> known = handles_.Find(key.id());
  if (known && !known->Has(HandleTable::kMustLoad)) {
    return Answer{.outcome = Outcome::kDone, .where = WhereIs(key)};
  }
  if (!known) {
    const std::lock_guard lock(keys_mutex_);
    if (!handles_.Find(key.id())) {
      if (!handles_.NextHandle()) return Answer{.outcome = Outcome::kKeyLimit};
      handles_.Bind(key.id(), HandleTable::kMustLoad);
    }
    known = handles_.Find(key.id());
  }

  const std::optional<uint32_t> index = AwaitSlot(deadline);
  if (!index) return std::nullopt;
  const SlotPool::Lease lease(slots_, *index);
  Slot& slot = ends_.channel.slots[*index];
  slot.key = known.value().handle;
  const auto ask = [&](Kind kind, std::span<const Descriptor> proofs) {
    slot.held_key = tag;
    PutRemoteUser(slot, remote_user);
    return AskMainThread({kind, *index}, proofs, deadline);
  };
  if (!ask(Kind::kLoadHeldKey, {})) return std::nullopt;
  if (slot.outcome == Outcome::kProofWanted &&
      !ask(Kind::kProveHeldKey, OpenProofs(TextIn(*index), ends_.line->owner))) {
    return std::nullopt;
  }

  const std::string output = TextIn(*index);
  if (slot.outcome != Outcome::kDone) return Answer{.outcome = slot.outcome, .cause = output};
  LoadedKey loaded;
  output.copy(reinterpret_cast<char*>(&loaded), sizeof(loaded));
  if (const uint8_t reason = loaded.why_cpu_only; reason != LoadedKey::kSuitsDevices) {
    key.KeepOffDevices(reason < kCpuReasons.size() ? CpuReason{reason} : CpuReason::kNoKernel);
  }
  if (loaded.where != Whereabouts::kHere) handles_.Set(key.id(), HandleTable::kRelayed);
  if (loaded.where == Whereabouts::kRemote) {
    handles_.Set(key.id(), HandleTable::kNotHere);
  } else {
    handles_.Clear(key.id(), HandleTable::kNotHere);
  }
  handles_.Clear(key.id(), HandleTable::kMustLoad);
  return Answer{.outcome = Outcome::kDone, .where = loaded.where, .scheme = loaded.scheme};
}

std::optional<Link::Answer> Link::RunOnDaemonsCpu(const Key& key, const Request& request,
                                                  std::span<uint8_t> output, Time deadline) {
  if (request.input.size() > kLargeBufferBytes) return Answer{.outcome = Outcome::kBadInput};
  std::unique_lock large_buffer(large_buffer_mutex_, std::defer_lock);
  if (request.input.size() > kBufferBytes) large_buffer.lock();
  if (WhereIs(key) == Whereabouts::kRemote) return RunRemote(key, request, output, deadline);
  const std::optional<uint32_t> index = lost_ ? std::nullopt : AwaitSlot(deadline);
  if (!index) return std::nullopt;
  const SlotPool::Lease lease(slots_, *index);
  PutRequest(*index, handles_.Find(key.id()).value().handle, request);

  const std::optional<Duration> work = cpu_threads_.Ask(*index, deadline);
  if (!work) {
    lost_ = true;
    return std::nullopt;
  }
  Answer answer = ReadAnswer(*index, output);
  answer.work = *work;
  if (answer.outcome == Outcome::kNotHeld) OfferAgain(key);
  return answer;
}

}  // namespace gpussl
