// One family of signing kernels on one device. The lanes hash, pad and unpad.
#include <algorithm>

#include "batching/payloads/backend.h"
#include "batching/payloads/key_message.h"

namespace gpussl::payloads {
namespace {

constexpr int kPatience = 16;  // Times the estimates of all the launches in flight.
constexpr Duration kHealthCheckEvery = 5ms;

using KeyIndex = SigningKernel::KeyIndex;

class SigningBackend final : public Backend {
 public:
  SigningBackend(std::function<PayloadKernel()> open, Family family, size_t position)
      : open_(std::move(open)), family_(family), position_(position) {}

  [[nodiscard]] size_t streams() const override { return streams_; }
  [[nodiscard]] std::unique_ptr<Stream> OpenStream(size_t index, LoopRunner& loops) override;
  [[nodiscard]] bool Reaches(const Submission& /*submission*/) const override { return false; }

 private:
  friend class SigningStream;

  // Load returns why the device cannot take a key. It stays there until it is destroyed.
  std::optional<CpuReason> Load(EngineKey& key) {
    if (const std::optional<CpuReason> reason = key.state().WhyCpuOnly()) return reason;
    EngineKey::OnDevice& copy = key.on_device(position_);
    if (copy.index != EngineKey::OnDevice::kNotLoaded) return std::nullopt;
    Wiped<DeviceKeyBytes> bytes;
    const size_t size = key.twin().CopyForDevice(bytes);

    const std::lock_guard lock(mutex_);
    if (copy.index != EngineKey::OnDevice::kNotLoaded) return std::nullopt;
    const SigningKernel::Stored stored = opened_.kernel->StoreKey(std::span(bytes).first(size));
    if (stored.outcome == Outcome::kKeyLimit) return CpuReason::kKeyLimit;
    if (stored.outcome != Outcome::kDone) {
      key.state().RecordCheck(false);
      return CpuReason::kKeyInvalid;
    }
    copy.release = [this](KeyIndex index) { WipeUnusedKeys(index); };
    copy.index = stored.key;
    return std::nullopt;
  }

  // WipeUnusedKeys leaves them for later if it would have to wait for a hung device.
  void WipeUnusedKeys(std::optional<KeyIndex> released = std::nullopt) noexcept try {
    const std::lock_guard lock(mutex_);
    if (released) opened_.kernel->Release(*released);
    has_keys_to_wipe_ = !may_call_device();
    if (has_keys_to_wipe_) return;
    while (opened_.kernel->WipeOneUnused()) {
    }
  } catch (const std::exception&) {
    // The key goes with the device's memory.
  }

  const std::function<PayloadKernel()> open_;
  const Family family_;
  const size_t position_;
  std::atomic<size_t> streams_ = 1;
  std::atomic<bool> has_keys_to_wipe_ = false;
  std::atomic<size_t> tasks_in_flight_ = 0;
  std::atomic<int64_t> ns_in_flight_ = 0;
  std::mutex mutex_;  // Guards the kernel's calls that are for one thread at a time.
  PayloadKernel opened_;
};

class SigningStream final : public Stream {
 public:
  SigningStream(SigningBackend& backend, int index, LoopRunner& loops)
      : backend_(backend),
        loops_(loops),
        kernel_(*backend.opened_.kernel),
        capacity_(kernel_.shape().max_batch),
        index_(index) {
    entries_.reserve(capacity());
  }

  [[nodiscard]] size_t capacity() const override { return capacity_; }

  [[nodiscard]] uint64_t WantedWeight(const Submission& from, Place place) override {
    if (added_ >= kernel_.LeastLaunch(place.waiting / kKeyWeight) || &from == last_payload_) {
      return 0;
    }
    const Cost& all = from.costs[backend_.family_];
    last_payload_ = &from;
    done_ = place.done / kKeyWeight;
    const size_t tasks = kernel_.LaunchSize(*all.first_scheme, all.messages, done_);
    return kKeyWeight * std::min(tasks, capacity() - added_);
  }

  [[nodiscard]] bool Add(Progress& /*message*/) override {
    ++added_;
    return true;
  }

  Started Start(std::span<Progress> messages) override {
    const size_t largest_payload = Choose(messages);
    Stage();
    const std::lock_guard lock(backend_.mutex_);
    if (count_ == 0) {
      kernel_.CheckHealth(index_);
      return {};
    }
    const SigningKernel::Demand demand = {
        .in_flight = backend_.tasks_in_flight_ + count_, .payload = largest_payload, .done = done_};
    const SigningKernel::Estimate estimate =
        kernel_.Start(index_, *scheme_, static_cast<int>(count_), demand);
    backend_.launches.Add();
    backend_.tasks_in_flight_ += count_;
    const Duration all(backend_.ns_in_flight_ += estimate.last.count());
    in_flight_for_ = estimate.last;
    next_health_check_ = Clock::now() + kHealthCheckEvery;
    return {.batch = static_cast<uint32_t>(count_),
            .expected = estimate.first * 7 / 8,
            .patience = kPatience * all};
  }

  [[nodiscard]] bool IsDone() override {
    while (answered_ < count_ &&
           kernel_.VerdictOf(TaskAt(answered_)) != SigningKernel::Verdict::kPending) {
      ++answered_;
    }
    if (answered_ == count_) return true;
    if (const Time now = Clock::now(); now >= next_health_check_) {
      next_health_check_ = now + kHealthCheckEvery;
      const std::unique_lock lock(backend_.mutex_, std::try_to_lock);
      if (lock) kernel_.CheckHealth(index_);
    }
    return false;
  }

  // Some paddings take longer to remove than the device took, so the CPU's threads help.
  void Collect(std::span<Progress> /*messages*/) override {
    if (count_ == 0) return;
    // A short answer takes so little work that few are not worth waking a thread for.
    const size_t in_a_part = scheme_->longest_output < 128 ? 4096 : 256;
    const auto collect = [&](size_t part) {
      Wiped<OutputRoom> answer;
      Wiped<OutputRoom> spare;
      const size_t end = std::min((part + 1) * in_a_part, count_);
      for (size_t i = part * in_a_part; i < end; ++i) {
        if (entries_[i].message->fate() == Fate::kOpen) Finish(i, answer, spare);
      }
    };
    loops_.ParallelFor((count_ + in_a_part - 1) / in_a_part, std::cref(collect));
  }

  void Clear() noexcept override {
    if (in_flight_for_) {
      backend_.tasks_in_flight_ -= count_;
      backend_.ns_in_flight_ -= in_flight_for_->count();
    }
    in_flight_for_.reset();
    for (size_t i = 0; i < entries_.size(); ++i) kernel_.Wipe(TaskAt(i));
    entries_.clear();
    added_ = 0;
    last_payload_ = nullptr;
    done_ = 0;
    count_ = 0;
    answered_ = 0;
  }

  void Rest() noexcept override {
    if (backend_.has_keys_to_wipe_) backend_.WipeUnusedKeys();
  }

 private:
  struct Entry {
    Progress* message;
    KeyIndex key;
  };

  [[nodiscard]] SigningKernel::Task TaskAt(size_t i) const {
    return {.stream = index_, .index = static_cast<int>(i), .scheme = *scheme_};
  }

  // Choose lists, by key, the messages whose keys are of the first one's scheme. The others stay
  // open for the next launch. It returns the operations of the largest payload among them.
  size_t Choose(std::span<Progress> messages) {
    size_t largest_payload = 0;
    for (Progress& message : messages) {
      EngineKey& key = message.key();
      if (const std::optional<CpuReason> reason = backend_.Load(key)) {
        message.SendToCpu(*reason);
        continue;
      }
      if (entries_.empty()) scheme_ = &key.scheme();
      if (scheme_ != &key.scheme()) continue;
      entries_.push_back({&message, key.on_device(backend_.position_).index});
      largest_payload =
          std::max(largest_payload, message.submission().costs[backend_.family_].messages);
    }
    if (!std::ranges::is_sorted(entries_, {}, &Entry::key)) {
      std::ranges::stable_sort(entries_, {}, &Entry::key);
    }
    return largest_payload;
  }

  // Stage moves the entries that become tasks to the front.
  void Stage() {
    for (const Entry& entry : entries_) {
      const KeyMessage coded(*entry.message);
      if (coded.Encode(
              kernel_.Stage(TaskAt(count_), {entry.key, coded.encoded_bytes()}, blinding_))) {
        entries_[count_++] = entry;
      } else {
        entry.message->SendToCpu(CpuReason::kBadInput);
      }
    }
  }

  void Finish(size_t i, OutputRoom& room, OutputRoom& spare) const noexcept {
    Progress& message = *entries_[i].message;
    const SigningKernel::Task task = TaskAt(i);
    const bool has_passed = kernel_.VerdictOf(task) == SigningKernel::Verdict::kPassed;
    message.key().state().RecordCheck(has_passed);
    if (!has_passed) {
      message.SendToCpu(CpuReason::kFailedCheck);
      return;
    }
    try {
      const KeyMessage coded(message);
      const size_t input_bytes = coded.encoded_bytes();
      std::span<uint8_t> answer = kernel_.OutputOf(task, input_bytes);
      if (answer.size() != coded.answer_bytes()) {
        std::ranges::copy(answer, room.begin());
        const Request request = coded.RequestFor(kernel_.InputOf(task, input_bytes));
        const size_t extra =
            message.key().twin().AddExtraOutput(request, std::span(room).subspan(answer.size()));
        answer = std::span(room).first(answer.size() + extra);
      }
      coded.Finish(answer, spare);
    } catch (const std::exception&) {
      message.SendToCpu(CpuReason::kDeviceError);
    }
  }

  SigningBackend& backend_;
  LoopRunner& loops_;
  SigningKernel& kernel_;
  const size_t capacity_;
  const int index_;
  BlindingSource blinding_;

  size_t added_ = 0;
  const Submission* last_payload_ = nullptr;  // That the launch has taken from.
  size_t done_ = 0;                           // Of its operations, by earlier launches.
  std::vector<Entry> entries_;                // The first count_ are the launch's tasks.
  size_t count_ = 0;
  const Scheme* scheme_ = nullptr;
  size_t answered_ = 0;
  std::optional<Duration> in_flight_for_;  // The launch's estimate, once it has started.
  Time next_health_check_;
};

std::unique_ptr<Stream> SigningBackend::OpenStream(size_t index, LoopRunner& loops) {
  const std::lock_guard lock(mutex_);
  if (!opened_.kernel) opened_ = open_();
  streams_ = opened_.kernel->shape().streams;
  return std::make_unique<SigningStream>(*this, static_cast<int>(index), loops);
}

}  // namespace

std::unique_ptr<Backend> MakeSigningBackend(std::function<PayloadKernel()> open, Family family,
                                            size_t position) {
  return std::make_unique<SigningBackend>(std::move(open), family, position);
}

}  // namespace gpussl::payloads
