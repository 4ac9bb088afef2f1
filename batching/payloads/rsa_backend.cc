// RSA on an RsaDevice. The lanes pad and unpad.
#include <algorithm>

#include "batching/payloads/backend.h"
#include "batching/payloads/rsa_message.h"
#include "batching/schemes/blinding_source.h"
#include "batching/schemes/rsa/key_store.h"
#include "batching/schemes/rsa/payload_plan.h"
#include "cuda/device/launch_time.h"

namespace gpussl::payloads {
namespace {

constexpr int kPatience = 16;  // Times the estimates of all the launches in flight.
constexpr size_t kTasksInAPart = 256;
constexpr Duration kHealthCheckEvery = 5ms;

class RsaBackend final : public Backend {
 public:
  RsaBackend(std::function<std::unique_ptr<RsaDevice>()> open, size_t position,
             const Tuning& tuning)
      : open_(std::move(open)), position_(position), tuning_(tuning) {}

  [[nodiscard]] size_t streams() const override { return streams_; }
  [[nodiscard]] std::unique_ptr<Stream> OpenStream(size_t index, LoopRunner& loops) override;
  [[nodiscard]] bool Reaches(const Submission& /*submission*/) const override { return false; }

 private:
  friend class RsaStream;

  // Load returns why the device cannot take a key. It stays there until it is destroyed.
  std::optional<CpuReason> Load(RsaKey& key) {
    if (const std::optional<CpuReason> reason = key.state.WhyCpuOnly()) return reason;
    RsaKey::OnDevice& held = key.on_device.at(position_);
    if (held.index != RsaKey::kNotLoaded) return std::nullopt;
    Wiped<rsa::PrivateKey> numbers;
    CopyKey(key.numbers, numbers);
    std::unique_lock lock(mutex_);
    if (held.index != RsaKey::kNotLoaded) return std::nullopt;
    const KeyStore::Loaded loaded = keys_->Load(numbers);
    if (loaded.outcome == Outcome::kKeyLimit) return CpuReason::kKeyLimit;
    if (loaded.outcome != Outcome::kDone) {
      key.state.RecordCheck(false);
      return CpuReason::kKeyInvalid;
    }
    held.release = [this](uint32_t index) { Tidy(index); };
    held.index = loaded.index;
    return std::nullopt;
  }

  // Tidy wipes the keys that are no longer in use, unless that would wait for a hung device.
  void Tidy(std::optional<KeyStore::Index> released = std::nullopt) noexcept try {
    const std::lock_guard lock(mutex_);
    if (released) keys_->Release(*released);
    untidy_ = !may_call_device();
    while (!untidy_ && keys_->WipeOneUnused()) {
    }
  } catch (const std::exception&) {
    // The key goes with the device's memory.
  }

  const std::function<std::unique_ptr<RsaDevice>()> open_;
  const size_t position_;
  const Tuning tuning_;
  std::atomic<size_t> streams_ = 1;
  std::atomic<bool> untidy_ = false;
  std::atomic<int64_t> tasks_in_flight_ = 0, ns_in_flight_ = 0;
  std::mutex mutex_;  // Guards the device's calls, and the keys.
  std::unique_ptr<RsaDevice> device_;
  std::unique_ptr<KeyStore> keys_;
};

class RsaStream final : public Stream {
 public:
  RsaStream(RsaBackend& backend, int index, LoopRunner& loops)
      : backend_(backend),
        loops_(loops),
        device_(*backend.device_),
        index_(index),
        tasks_(device_.tasks(index)) {
    entries_.reserve(tasks_.size());
  }

  [[nodiscard]] size_t capacity() const override { return tasks_.size(); }

  [[nodiscard]] uint64_t WantedWeight(const Submission& from, uint64_t /*depth*/) const override {
    if (added_ >= LeastLaunch(device_.info())) return 0;
    const auto first = from.rsa_keys.find(from.payload.messages->rsa_key);  // Few payloads mix.
    const int size = first != from.rsa_keys.end() ? first->second->state.scheme().kernel_size : 0;
    const size_t tasks = LaunchSize(device_.info(), size, from.rsa_messages);
    return kRsaWeight * std::min(tasks, capacity() - added_);
  }

  [[nodiscard]] bool Add(Progress& /*message*/) override {
    ++added_;
    return true;
  }

  Started Start(std::span<Progress> messages) override {
    const size_t operations = Choose(messages);
    Stage();
    const DeviceInfo& info = device_.info();
    if (launch_.count == 0) {
      const std::lock_guard lock(backend_.mutex_);
      device_.CheckHealth(index_);
      return {};
    }
    launch_.plan = ChoosePlan(info, backend_.tuning_.rsa[launch_.size], launch_.size,
                              tasks_.first(launch_.count), operations,
                              backend_.tasks_in_flight_ += launch_.count);
    alone_ = LaunchTime(info, launch_);
    const Duration all(backend_.ns_in_flight_ += alone_.count());
    in_flight_ = true;
    const std::lock_guard lock(backend_.mutex_);
    device_.Start(index_, launch_);
    backend_.launches.Add();
    next_health_check_ = Clock::now() + kHealthCheckEvery;
    rsa::Launch one = launch_;
    one.count = 1;
    return {static_cast<uint32_t>(launch_.count), LaunchTime(info, one) * 7 / 8, kPatience * all};
  }

  [[nodiscard]] bool IsDone() override {
    while (answered_ < launch_.count && VerdictOf(tasks_[answered_]) != rsa::kPending) ++answered_;
    if (answered_ == launch_.count) return true;
    if (const Time now = Clock::now(); now >= next_health_check_) {
      next_health_check_ = now + kHealthCheckEvery;
      const std::unique_lock lock(backend_.mutex_, std::try_to_lock);
      if (lock) device_.CheckHealth(index_);
    }
    return false;
  }

  // Some paddings take longer to remove than the device took, so the CPU's threads help.
  void Collect(std::span<Progress> /*messages*/) override {
    const auto collect = [this](size_t part) {
      Wiped<RsaBlock> spare;
      const size_t end = std::min<size_t>((part + 1) * kTasksInAPart, launch_.count);
      for (size_t i = part * kTasksInAPart; i < end; ++i) {
        if (entries_[i].message->fate() == Fate::kOpen) Decode(entries_[i], tasks_[i], spare);
      }
    };
    loops_.ParallelFor((launch_.count + kTasksInAPart - 1) / kTasksInAPart, std::cref(collect));
  }

  void Clear() noexcept override {
    if (std::exchange(in_flight_, false)) {
      backend_.tasks_in_flight_ -= launch_.count;
      backend_.ns_in_flight_ -= alone_.count();
    }
    for (rsa::Task& task : tasks_.first(entries_.size())) WipeTask(task, launch_.size);
    entries_.clear();
    launch_ = {};
    added_ = answered_ = 0;
  }

  void Rest() noexcept override {
    if (backend_.untidy_) backend_.Tidy();
  }

 private:
  struct Entry {
    Progress* message;
    RsaKey* key;
    uint32_t key_index;
  };

  [[nodiscard]] std::span<uint8_t> BlockIn(uint32_t* words, const RsaKey& key) const {
    return BytesOf(words, launch_.size).last(key.modulus.size());
  }

  // Choose lists, by key, the messages whose keys are of the first one's size. The others stay open
  // for the next launch. It returns the operations of the largest payload among them.
  size_t Choose(std::span<Progress> messages) {
    size_t operations = 0;
    for (Progress& message : messages) {
      RsaKey& key = message.submission().KeyOf(message.message());
      if (const std::optional<CpuReason> reason = backend_.Load(key)) {
        message.SendToCpu(*reason);
      } else if (entries_.empty() || key.state.scheme().kernel_size == launch_.size) {
        launch_.size = key.state.scheme().kernel_size;
        launch_.exponent_limbs =
            std::max(launch_.exponent_limbs, (key.state.secret_bits() + 31) / 32);
        entries_.push_back({&message, &key, key.on_device[backend_.position_].index});
        operations = std::max(operations, message.submission().rsa_messages);
      }
    }
    if (!std::ranges::is_sorted(entries_, {}, &Entry::key_index)) {
      std::ranges::stable_sort(entries_, {}, &Entry::key_index);
    }
    return operations;
  }

  void Stage() {
    Wiped<RsaBlock> spare;
    for (const Entry& entry : entries_) {
      rsa::Task& task = tasks_[launch_.count];
      std::ranges::fill(BytesOf(task.input, launch_.size), 0);
      if (!EncodeRsa(*entry.message, *entry.key, BlockIn(task.input, *entry.key), spare)) {
        entry.message->SendToCpu(CpuReason::kBadInput);
        continue;
      }
      task.verdict = rsa::kPending;
      task.key = entry.key_index;
      blinding_.Draw(std::span(task.blinding).first(rsa::PrimeLimbs(launch_.size)));
      entries_[launch_.count++] = entry;
    }
  }

  void Decode(const Entry& entry, rsa::Task& task, RsaBlock& spare) const noexcept try {
    RsaKey& key = *entry.key;
    key.state.RecordCheck(task.verdict == rsa::kPassed);
    if (task.verdict != rsa::kPassed) return entry.message->SendToCpu(CpuReason::kFailedCheck);
    DecodeRsa(*entry.message, key, BlockIn(task.input, key), BlockIn(task.output, key), spare);
  } catch (const std::exception&) {
    entry.message->SendToCpu(CpuReason::kDeviceError);
  }

  RsaBackend& backend_;
  LoopRunner& loops_;
  RsaDevice& device_;
  const int index_;
  const std::span<rsa::Task> tasks_;
  BlindingSource blinding_;

  std::vector<Entry> entries_;  // By task.
  rsa::Launch launch_;
  size_t added_ = 0;
  int answered_ = 0;
  bool in_flight_ = false;
  Duration alone_ = {};
  Time next_health_check_;
};

std::unique_ptr<Stream> RsaBackend::OpenStream(size_t index, LoopRunner& loops) {
  const std::lock_guard lock(mutex_);
  if (!device_) device_ = open_();
  if (!keys_) keys_ = std::make_unique<KeyStore>(*device_);
  streams_ = device_->info().streams;
  return std::make_unique<RsaStream>(*this, static_cast<int>(index), loops);
}

}  // namespace

std::unique_ptr<Backend> MakeRsaBackend(std::function<std::unique_ptr<RsaDevice>()> open,
                                        size_t position, const Tuning& tuning) {
  return std::make_unique<RsaBackend>(std::move(open), position, tuning);
}

}  // namespace gpussl::payloads
