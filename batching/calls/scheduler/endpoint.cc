#include "batching/calls/scheduler/endpoint.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "batching/calls/channel/messages.h"
#include "batching/common/system/alarm.h"
#include "batching/common/system/prefetch.h"
#include "batching/common/system/unix_socket.h"
#include "cuda/base/wiped.h"

namespace gpussl {

Endpoint::Endpoint(Descriptor&& socket, std::shared_ptr<Keyring> keyring, KeyUser user)
    : keyring_(std::move(keyring)),
      user_(std::move(user)),
      doorbell_(socket ? Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")
                       : Descriptor()),
      channel_(socket ? Sharing::kOtherProcesses : Sharing::kThisProcess, Access::kReadWrite),
      socket_(std::move(socket)) {}

Slot& Endpoint::SlotAt(uint32_t index) const {
  if (index >= kChannelSlots) throw ProtocolError("it named a slot that does not exist");
  return channel_->slots[index];
}

// Sequentially consistent, as the check that follows setting Board::sleeping must be.
bool Endpoint::HasCommand() const { return channel_->ring[next_entry_ % kRingEntries] != 0; }

std::optional<Pending> Endpoint::Step(KeyStore& keys, Time now) {
  std::atomic<uint32_t>& place = channel_->ring[next_entry_++ % kRingEntries];
  const uint32_t entry = place.load(std::memory_order_acquire);  // Shows the slot's contents.
  place.store(0, std::memory_order_relaxed);
  const uint32_t coming =
      channel_->ring[(next_entry_ + 2) % kRingEntries].load(std::memory_order_relaxed);
  if (coming != 0) Prefetch(&channel_->slots[IndexOf(coming) % kChannelSlots], 1);
  switch (CommandOf(entry)) {
    case Command::kLoadKey:
    case Command::kRetryKey:
      LoadKey(SlotAt(IndexOf(entry)), keys, CommandOf(entry) == Command::kRetryKey);
      return std::nullopt;
    case Command::kLoadHeldKey:
    case Command::kRetryHeldKey:
      LoadHeldKey(SlotAt(IndexOf(entry)), keys, CommandOf(entry) == Command::kRetryHeldKey);
      return std::nullopt;
    case Command::kDropKey:
      DropKey(IndexOf(entry), keys);
      return std::nullopt;
    case Command::kRsa:
    case Command::kBulk:
      Pending request = ReadRequest(IndexOf(entry), now);
      CommandOf(entry) == Command::kRsa ? AddKey(request, keys) : AddBulk(request);
      ++unanswered_;
      return request;
  }
  throw ProtocolError("it sent an unknown command");
}

void Endpoint::LoadKey(Slot& slot, KeyStore& keys, bool retry) {
  const Wiped<rsa::PrivateKey> key = slot.private_key;
  Handle& handle = TakeLoad(slot, retry);
  if (handle.outcome != Outcome::kDone) handle = {keys.Load(key)};
}

void Endpoint::LoadHeldKey(Slot& slot, KeyStore& keys, bool retry) {
  const KeyTag tag = slot.held_key;
  Handle& handle = TakeLoad(slot, retry);
  DropIfWithdrawn(handle, keys);
  if (handle.outcome == Outcome::kDone) return;
  const std::shared_ptr<HeldKey> held = keyring_ ? keyring_->Find(tag, user_) : nullptr;
  Wiped<rsa::PrivateKey> key;
  handle =
      held && held->CopyForDevice(key) ? Handle{keys.Load(key), held} : Handle{{Outcome::kNotHeld}};
}

void Endpoint::DropIfWithdrawn(Handle& handle, KeyStore& keys) {
  if (!handle.held || !handle.held->withdrawn()) return;
  if (handle.outcome == Outcome::kDone) keys.Release(handle.index);
  handle = {{Outcome::kNotHeld}};
}

void Endpoint::DropWithdrawn(KeyStore& keys) {
  for (std::optional<Handle>& handle : handles_) {
    if (handle) DropIfWithdrawn(*handle, keys);
  }
}

Endpoint::Handle& Endpoint::TakeLoad(Slot& slot, bool retry) {
  const uint32_t handle = slot.key.load(std::memory_order_relaxed);
  Wipe(&slot.private_key, sizeof(slot.private_key));
  slot.state.store(kReturned, std::memory_order_release);

  if (handle >= kChannelKeys) throw ProtocolError("it chose a key handle past the limit");
  if (handle >= handles_.size()) handles_.resize(handle + 1);
  std::optional<Handle>& loaded = handles_[handle];
  if (loaded && !retry) throw ProtocolError("it loaded a key over another");
  if (!loaded) {
    loaded = Handle{{Outcome::kDeviceError}};  // Stands if the load throws.
    ++key_count_;
  }
  return *loaded;
}

void Endpoint::DropKey(uint32_t handle, KeyStore& keys) {
  if (handle >= handles_.size()) throw ProtocolError("it dropped a key that it had not loaded");
  const auto loaded = std::exchange(handles_[handle], std::nullopt);
  if (!loaded) throw ProtocolError("it dropped a key twice");
  if (loaded->outcome == Outcome::kDone) keys.Release(loaded->index);
  --key_count_;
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

Pending Endpoint::ReadRequest(uint32_t index, Time now) {
  const Slot& slot = SlotAt(index);
  Pending request = {.endpoint = Lease(),
                     .slot = index,
                     .length = slot.length.load(std::memory_order_relaxed),
                     .alarm = slot.alarm.load(std::memory_order_relaxed),
                     .arrived = now};
  if (socket_ && request.alarm >= 0) {
    if (!alarms_.contains(index)) ReadSocket();
    auto entry = alarms_.extract(index);
    if (!entry) throw ProtocolError("it sent no alarm for a paused job");
    request.alarm_copy = std::move(entry.mapped());
    request.alarm = request.alarm_copy.get();
  }
  return request;
}

void Endpoint::AddKey(Pending& request, KeyStore& keys) const {
  const uint32_t handle = SlotAt(request.slot).key.load(std::memory_order_relaxed);
  if (handle >= handles_.size() || !handles_[handle])
    throw ProtocolError("it named a key that it had not loaded");
  const Handle* const loaded = &*handles_[handle];
  request.refusal = loaded->held && loaded->held->withdrawn() ? Outcome::kNotHeld : loaded->outcome;
  if (request.refusal != Outcome::kDone) return;

  if (request.length > static_cast<uint32_t>(rsa::ModulusBytes(keys.SizeOf(loaded->index)))) {
    throw ProtocolError("it sent an input longer than its key");
  }
  Prefetch(SlotAt(request.slot).bytes, request.length);
  if (loaded->held) {
    if (request.length != loaded->held->bytes())
      throw ProtocolError("it sent an input that is not as long as its key");
    request.held = loaded->held;
    request.wants_seed = SlotAt(request.slot).wants_seed.load(std::memory_order_relaxed) != 0;
  }
  keys.AddReference(loaded->index);
  request.key = loaded->index;
}

void Endpoint::AddBulk(Pending& request) const {
  const volatile BulkRequest& shared = SlotAt(request.slot).bulk;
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

bool Endpoint::ReadSocket() {
  for (;;) {
    AlarmMessage message;
    Packet packet = ScreenMessage(socket_.get(), message, Alarm::IsAlarm);
    if (packet.kind == Packet::Kind::kNoneYet) return true;
    if (packet.kind != Packet::Kind::kData || packet.size != sizeof(message) ||
        message.slot >= kChannelSlots || alarms_.contains(message.slot) ||
        packet.files.size() != 1) {
      std::ranges::move(packet.files, std::back_inserter(refused_files_));
      if (packet.kind == Packet::Kind::kClosed) return false;
      throw ProtocolError(packet.kind == Packet::Kind::kNoRoom
                              ? "the daemon has no descriptor free for its job; raise ulimit -n"
                              : "it sent an invalid packet");
    }
    alarms_[message.slot] = std::move(packet.files[0]);
  }
}

void Endpoint::End(KeyStore& keys) {
  for (uint32_t handle = 0; handle < handles_.size(); ++handle) {
    if (handles_[handle]) DropKey(handle, keys);
  }
  alarms_.clear();
  if (socket_) shutdown(socket_.get(), SHUT_RDWR);
  ended_ = true;
}

void Endpoint::ReadInput(const Pending& request, std::span<uint8_t> padded) const {
  const size_t zeros = padded.size() - request.length;
  std::memset(padded.data(), 0, zeros);
  std::memcpy(padded.data() + zeros, SlotAt(request.slot).bytes, request.length);
}

bulk::Task Endpoint::ReadBulk(const Pending& request, bulk::KeyMaterial& key) const {
  const BulkRequest& shared = SlotAt(request.slot).bulk;
  key.aes_bytes = request.bulk.value().aes_bytes;
  std::memcpy(key.aes, shared.aes, key.aes_bytes);
  return {.chain = shared.chain,
          .length = request.length,
          .input = channel_->buffers[request.slot],
          .op = request.bulk->op,
          .resumes = true};
}

void Endpoint::WriteAnswer(const Pending& request, Outcome outcome, uint32_t batch,
                           std::span<const uint8_t> output, const bulk::Chain* chain) {
  --unanswered_;
  Slot& slot = SlotAt(request.slot);
  slot.outcome = outcome;
  slot.batch = batch;
  if (ended_ || slot.state.load(std::memory_order_relaxed) != kWaiting) {
    slot.outcome = Outcome::kBusy;  // A late result is dropped.
    return;
  }
  if (request.held && outcome == Outcome::kDone) return WriteHeldResult(request, output);
  if (chain != nullptr) slot.bulk.chain = *chain;
  std::ranges::copy(output, request.bulk ? channel_->buffers[request.slot] : slot.bytes);
}

// The client may have changed its input since. It then gets the seed of the new one, which it could
// have asked for.
void Endpoint::WriteHeldResult(const Pending& request, std::span<const uint8_t> output) const try {
  Slot& slot = SlotAt(request.slot);
  if (request.wants_seed)
    slot.seed = request.held->rejection().SeedFor({slot.bytes, output.size()});
  std::ranges::copy(output, slot.bytes);
  request.held->uses().on_device.Add();
  keyring_->uses.on_device.Add();
} catch (const std::exception&) {
  SlotAt(request.slot).outcome = Outcome::kBusy;
}

int Endpoint::PollingCoreOf(uint32_t index) const {
  const Slot& slot = SlotAt(index);
  const int32_t claimed = slot.polling_on.load(std::memory_order_relaxed);
  const bool waits = slot.state.load(std::memory_order_relaxed) == kWaiting;
  return waits && claimed > 0 && claimed <= CPU_SETSIZE ? claimed - 1 : -1;
}

void Endpoint::Notify(const Pending& request) {
  Slot& slot = SlotAt(request.slot);
  slot.answered_ns = ToNanos(Clock::now());
  if (request.alarm < 0) {
    // A caller that polls may have reused the slot by the second look, and then needs no waking.
    if (slot.state.exchange(kReturned) == kWaiting && slot.polling_on == 0) {
      FutexWakeAll(slot.state, channel_.sharing());
    }
    return;
  }
  // A caller that sees kRinging keeps its alarm open until it has rung.
  uint32_t waiting = kWaiting;
  if (slot.state.compare_exchange_strong(waiting, kRinging)) Alarm::Ring(request.alarm);
  slot.state.store(kReturned, std::memory_order_release);
}

}  // namespace gpussl
