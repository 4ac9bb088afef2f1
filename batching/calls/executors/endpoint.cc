#include "batching/calls/executors/endpoint.h"

#include <algorithm>
#include <cstring>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/prefetch.h"
#include "batching/common/system/unix_socket.h"
#include "batching/keys/grant.h"
#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

using KeyBytes = Wiped<DeviceKeyBytes>;
static_assert(kLongestDeviceKey <= kBufferBytes);

// A client may be of a later release, which has more schemes.
const Scheme* SchemeWithKernel(uint32_t index) {
  return index < Schemes().size() && Schemes()[index].has_kernel() ? &Schemes()[index] : nullptr;
}

SigningKernel::Stored Store(const Scheme* scheme, std::span<const uint8_t> key,
                            const SigningKernels& kernels) {
  if (scheme == nullptr) return {Outcome::kKeyInvalid};
  const std::unique_ptr<SigningKernel>& kernel = kernels[scheme->kernel_family];
  return kernel ? kernel->StoreKey(key) : SigningKernel::Stored{Outcome::kBusy};
}

}  // namespace

// Sequentially consistent, as the check that follows setting Board::sleeping must be.
bool Endpoint::HasCommand() const { return channel_.ring[next_entry_ % kRingEntries] != 0; }

Endpoint::Progress Endpoint::Step(const SigningKernels& kernels, Time now, Pending& request) {
  std::atomic<uint32_t>& place = channel_.ring[next_entry_++ % kRingEntries];
  const uint32_t entry = place.load(std::memory_order_acquire);  // Shows the slot's contents.
  place.store(0, std::memory_order_relaxed);
  const uint32_t coming =
      channel_.ring[(next_entry_ + 2) % kRingEntries].load(std::memory_order_relaxed);
  if (coming != 0) Prefetch(&channel_.slots[IndexOf(coming) % kChannelSlots], 1);
  switch (CommandOf(entry)) {
    case Command::kLoadKey:
    case Command::kRetryKey:
      LoadKey(IndexOf(entry), kernels, CommandOf(entry) == Command::kRetryKey);
      return {.stored_a_key = true};
    case Command::kDropKey:
      DropKey(IndexOf(entry), kernels);
      return {};
    case Command::kStartKernels:
      if (const Scheme* scheme = SchemeWithKernel(IndexOf(entry));
          scheme != nullptr && !kernels[scheme->kernel_family]) {
        return {.wanted_family = scheme->kernel_family};
      }
      return {};
    case Command::kRequest:
    case Command::kBulk:
      Progress progress = {.has_request = true};
      ReadRequest(IndexOf(entry), now, request);
      if (CommandOf(entry) == Command::kRequest) {
        progress.stored_a_key = AddKey(request, kernels);
      } else {
        AddBulk(request);
      }
      ++unanswered_;
      return progress;
  }
  throw ProtocolError("it sent an unknown command");
}

std::optional<Endpoint::Handle>& Endpoint::PlaceOf(uint32_t handle) {
  if (handle >= kChannelKeys) throw ProtocolError("it chose a key handle past the limit");
  if (handle >= handles_.size()) handles_.resize(handle + 1);
  return handles_[handle];
}

void Endpoint::LoadKey(uint32_t index, const SigningKernels& kernels, bool retry) {
  Slot& slot = session_->TakeSlot(index);
  const uint32_t number = slot.key.load(std::memory_order_relaxed);
  const uint32_t scheme = slot.variant.load(std::memory_order_relaxed);
  const uint32_t length = slot.length.load(std::memory_order_relaxed);
  if (length > kLongestDeviceKey) throw ProtocolError("it sent a key of an impossible length");
  KeyBytes key;
  const std::span<uint8_t> shared = channel_.DataOf(index, length);
  std::ranges::copy(shared, key.begin());
  Wipe(shared.data(), shared.size());
  slot.state.store(kReturned, std::memory_order_release);

  std::optional<Handle>& handle = PlaceOf(number);
  if (handle && (!retry || handle->is_held)) throw ProtocolError("it loaded a key over another");
  if (!handle) {
    handle = Handle();  // Stands if storing the key throws.
    ++session_->loaded_keys;
  }
  if (handle->stored.outcome == Outcome::kDone) return;
  handle->stored = Store(SchemeWithKernel(scheme), {key.data(), length}, kernels);
}

void Endpoint::StoreHeldKey(uint32_t number, Handle& handle, const SigningKernels& kernels) const
    try {
  const std::shared_ptr<const Grant> grant = session_->GrantOf(number);
  const std::shared_ptr<const PrivateKey> key = grant ? grant->Open() : nullptr;
  if (!key || key->kind().why_cpu_only) {
    handle.stored = {key ? Outcome::kKeyInvalid : Outcome::kNotHeld};
    return;
  }
  auto held = std::make_shared<GrantedKey>(GrantedKey{grant, key});
  KeyBytes bytes;
  const size_t length = key->CopyForDevice(bytes);
  handle.stored = Store(&key->scheme(), {bytes.data(), length}, kernels);
  if (handle.stored.outcome == Outcome::kDone) handle.held = std::move(held);
} catch (const DeviceError&) {
  throw;
} catch (const std::exception&) {
  handle.stored = {Outcome::kBusy};  // Memory is short.
}

void Endpoint::Release(Handle& handle, const SigningKernels& kernels) {
  const SigningKernel::Stored stored = std::exchange(handle.stored, {Outcome::kNotHeld});
  if (stored.outcome == Outcome::kDone) kernels[stored.scheme->kernel_family]->Release(stored.key);
  handle.held.reset();
}

void Endpoint::DropStale(const SigningKernels& kernels) {
  for (std::optional<Handle>& handle : handles_) {
    if (handle && handle->held && !handle->held->grant->IsCurrent()) Release(*handle, kernels);
  }
}

void Endpoint::DropKey(uint32_t number, const SigningKernels& kernels) {
  std::optional<Handle>& handle = PlaceOf(number);
  if (!handle) throw ProtocolError("it dropped a key that it had not loaded");
  Release(*handle, kernels);
  if (!handle->is_held) --session_->loaded_keys;
  handle.reset();
}

// The threads that wake callers let go of the requests. A few neighbours share a count of their
// own, so that the scheduler's thread does not contend with them for the endpoint's.
std::shared_ptr<Endpoint> Endpoint::Lease() {
  constexpr uint32_t kNeighbours = 16;
  std::shared_ptr<Endpoint> lease = next_entry_ % kNeighbours != 0 ? lease_.lock() : nullptr;
  if (!lease) {
    lease_ = lease = {std::make_shared<std::shared_ptr<Endpoint>>(shared_from_this()), this};
  }
  return lease;
}

void Endpoint::ReadRequest(uint32_t index, Time now, Pending& request) {
  const Slot& slot = session_->TakeSlot(index);
  request.endpoint = Lease();
  request.slot = static_cast<uint16_t>(index);
  request.is_waiting = slot.polling_on.load(std::memory_order_relaxed) != Slot::kBusyElsewhere;
  request.alarm = slot.alarm.load(std::memory_order_relaxed);
  request.length = slot.length.load(std::memory_order_relaxed);
  request.arrived = now;
  if (request.alarm < 0 || !session_->socket()) return;

  if (!alarms_.contains(index)) ReadAlarms();
  // The node is freed here, since the allocator is slow to get one back from another thread.
  const Alarms::node_type node = alarms_.extract(index);
  if (!node) throw ProtocolError("it sent no alarm for a paused job");
  request.alarm_copy = std::move(node.mapped());
  request.alarm = request.alarm_copy.timer.get();
}

bool Endpoint::AddKey(Pending& request, const SigningKernels& kernels) {
  const Slot& slot = channel_.slots[request.slot];
  const uint32_t number = slot.key.load(std::memory_order_relaxed);
  std::optional<Handle>& handle = PlaceOf(number);
  if (!handle && !session_->GrantOf(number)) {
    throw ProtocolError("it named a key that it had not loaded");
  }
  if (!handle) handle = Handle{.is_held = true};

  if (handle->held && !handle->held->grant->IsCurrent()) Release(*handle, kernels);
  const bool must_store = handle->is_held && !handle->held;
  if (must_store) StoreHeldKey(number, *handle, kernels);
  request.refusal = handle->stored.outcome;
  if (request.refusal != Outcome::kDone) return must_store;

  const Scheme& scheme = *handle->stored.scheme;
  if (request.length > scheme.longest_input) {
    throw ProtocolError("it sent an input longer than its key");
  }
  request.variant = slot.variant.load(std::memory_order_relaxed);
  if (request.variant >= scheme.kernel_variants) {
    request.refusal = Outcome::kBusy;
    return must_store;
  }
  Prefetch(channel_.DataOf(request.slot, request.length).data(), request.length);
  request.scheme = &scheme;
  request.key = handle->stored.key;
  request.operation = slot.operation.load(std::memory_order_relaxed);
  request.held = handle->held;
  kernels[scheme.kernel_family]->AddReference(request.key);
  return must_store;
}

void Endpoint::AddBulk(Pending& request) const {
  const volatile BulkRequest& shared = channel_.slots[request.slot].bulk;
  const bulk::Op op = shared.op;
  const uint32_t aes_bytes = shared.aes_bytes;
  const bool hashes = op == bulk::Op::kHmac && aes_bytes == 0;
  const bool ciphers = (op == bulk::Op::kCbcEncrypt || op == bulk::Op::kCbcDecrypt) &&
                       (aes_bytes == 16 || aes_bytes == 24 || aes_bytes == 32);
  if (!hashes && !ciphers) throw ProtocolError("it asked for an unknown operation or key size");
  if (request.length > bulk::kRequestBytes ||
      request.length % (hashes ? bulk::kSha1Block : bulk::kAesBlock) != 0) {
    throw ProtocolError("it sent data of an impossible length");
  }
  request.bulk = {op, aes_bytes};
}

// The threads that close alarms lower their user's count. So that this one seldom contends with
// them for it, a run of alarms is charged for in growing groups.
bool Endpoint::ReadAlarms() {
  constexpr int kLargestGroup = 16;
  const std::shared_ptr<UserShare>& share = session_->share();
  std::shared_ptr<Charge> charge;
  for (int taken = 0, paid_for = 0;; ++taken) {
    AlarmMessage message;
    Packet packet = ScreenMessage(session_->alarms().get(), message, Alarm::IsAlarm);
    if (packet.kind == Packet::Kind::kNoneYet) return true;
    if (packet.kind != Packet::Kind::kData || packet.size != sizeof(message) ||
        message.slot >= kChannelSlots || alarms_.contains(message.slot) ||
        packet.files.size() != 1) {
      session_->Keep(std::move(packet.files));
      if (packet.kind == Packet::Kind::kClosed) return false;
      throw ProtocolError(packet.kind == Packet::Kind::kNoRoom
                              ? "the daemon has no descriptor free for its job; raise ulimit -n"
                              : "it sent an invalid packet");
    }
    // An alarm that is not kept still rings by itself, a little later.
    AlarmCopy& copy = alarms_[message.slot];
    if (paid_for == 0) {
      const int room = share->most_descriptors - share->descriptors.load(std::memory_order_relaxed);
      if (room <= 0) continue;
      paid_for = std::min({taken / 4 + 1, kLargestGroup, room});
      charge = std::make_shared<Charge>(share, &UserShare::descriptors, paid_for);
    }
    --paid_for;
    copy = {charge, std::move(packet.files[0])};
  }
}

void Endpoint::End(const SigningKernels& kernels) {
  for (uint32_t handle = 0; handle < handles_.size(); ++handle) {
    if (handles_[handle]) DropKey(handle, kernels);
  }
  alarms_.clear();
  session_->End();
  ended_ = true;
}

void Endpoint::ReadInput(const Pending& request, std::span<uint8_t> to) const {
  std::ranges::copy(channel_.DataOf(request.slot, request.length), to.begin());
}

bulk::Task Endpoint::ReadBulk(const Pending& request, bulk::KeyMaterial& key) const {
  const BulkRequest& shared = channel_.slots[request.slot].bulk;
  key.aes_bytes = request.bulk.value().aes_bytes;
  std::memcpy(key.aes, shared.aes, key.aes_bytes);
  return {.chain = shared.chain,
          .length = request.length,
          .input = channel_.buffers[request.slot],
          .op = request.bulk->op,
          .resumes = true};
}

bool Endpoint::IsWanted(const Pending& request) const {
  return !ended_ && channel_.slots[request.slot].state.load(std::memory_order_relaxed) == kWaiting;
}

void Endpoint::WriteAnswer(const Pending& request, Outcome outcome, uint32_t batch,
                           std::span<const uint8_t> output, const bulk::Chain* chain) {
  --unanswered_;
  Slot& slot = channel_.slots[request.slot];
  slot.batch = batch;
  if (!IsWanted(request)) return session_->WriteAnswer(request.slot, Outcome::kBusy);
  if (!request.bulk) return session_->WriteAnswer(request.slot, outcome, output);
  session_->WriteAnswer(request.slot, outcome);
  if (chain != nullptr) slot.bulk.chain = *chain;
  std::ranges::copy(output, channel_.buffers[request.slot]);
}

int Endpoint::PollingCoreOf(uint32_t index) const {
  const Slot& slot = channel_.slots[index];
  const int32_t claimed = slot.polling_on.load(std::memory_order_relaxed);
  const bool waits = slot.state.load(std::memory_order_relaxed) == kWaiting;
  return waits && claimed > 0 && claimed <= CPU_SETSIZE ? claimed - 1 : -1;
}

void Endpoint::Notify(const Caller& caller) { session_->HandBack(caller.slot, caller.alarm); }

}  // namespace gpussl
