// One family of signing kernels on one device. The lanes hash, pad and unpad.
#include <algorithm>

#include "batching/payloads/backend.h"
#include "batching/payloads/key_message.h"

namespace gpussl::payloads {
namespace {

constexpr int kPatience = 16;  // Times the estimates of all the launches in flight.
constexpr Duration kHealthCheckEvery = 5ms;

using KeyIndex = SigningKernel::KeyIndex;

// A short answer takes so little work that few are not worth waking a thread for. Long ones often
// go to fresh huge pages, and each thread that touches such a page at the same time clears a copy
// of its own. So a part of those covers two.
size_t AnswersInAPart(const Scheme& scheme) {
  constexpr size_t kHugePage = 2 << 20;
  if (scheme.longest_output > 1024) return 2 * kHugePage / scheme.longest_output;
  return scheme.longest_output < 128 ? 4096 : 256;
}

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
  // For each stream, when it began to fill a launch that has not started, in turns; or else 0.
  std::vector<std::atomic<uint64_t>> filling_since_;
  std::atomic<uint64_t> turns_ = 0;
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
    const size_t waiting = place.waiting / kKeyWeight;
    if (added_ >= kernel_.LeastLaunch(waiting) || &from == last_payload_) return 0;
    const Cost& all = from.costs[backend_.family_];
    last_payload_ = &from;
    done_ = place.done / kKeyWeight;
    const size_t tasks = std::min(
        kernel_.LaunchSize(*all.first_scheme, all.messages, done_, waiting), capacity() - added_);
    ends_a_payload_ = done_ != 0 && done_ + tasks >= all.messages;
    if (backend_.filling_since_[index_] == 0) backend_.filling_since_[index_] = ++backend_.turns_;
    return kKeyWeight * tasks;
  }

  [[nodiscard]] bool Add(Progress& /*message*/) override {
    ++added_;
    return true;
  }

  Started Start(std::span<Progress> messages) override {
    const size_t largest_payload = Choose(messages);
    Stage();
    if (ends_a_payload_) AwaitEarlierLaunches();
    const std::lock_guard lock(backend_.mutex_);
    EndTurn();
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
    InParts(AnswersInAPart(*scheme_), [&](size_t first, size_t end) {
      Wiped<OutputRoom> answer;
      Wiped<OutputRoom> spare;
      for (size_t i = first; i < end; ++i) {
        if (entries_[i].message->fate() == Fate::kOpen) Finish(i, answer, spare);
      }
    });
  }

  void Clear() noexcept override {
    EndTurn();
    if (in_flight_for_) {
      backend_.tasks_in_flight_ -= count_;
      backend_.ns_in_flight_ -= in_flight_for_->count();
    }
    in_flight_for_.reset();
    WipeTasks();
    entries_.clear();
    ends_a_payload_ = false;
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

  void InParts(size_t each, const auto& work) {
    const auto part = [&](size_t i) { work(i * each, std::min((i + 1) * each, entries_.size())); };
    loops_.ParallelFor((entries_.size() + each - 1) / each, std::cref(part));
  }

  // Stage makes a task of each entry. If it has to leave any to the CPU, it starts again without.
  void Stage() {
    constexpr size_t kHashesInAPart = 1024;
    while (count_ != entries_.size()) {
      std::atomic<bool> has_left_some = false;
      const size_t in_a_part = scheme_->input == InputKind::kMu ? kHashesInAPart : capacity();
      InParts(in_a_part, [&](size_t first, size_t end) {
        std::optional<BlindingSource> own;
        BlindingSource& blinding = first == 0 ? blinding_ : own.emplace();
        MdCtxPtr hash;
        for (size_t i = first; i < end; ++i) {
          if (!StageTask(i, blinding, hash)) has_left_some = true;
        }
      });
      if (has_left_some) {
        WipeTasks();
        std::erase_if(entries_,
                      [](const Entry& each) { return each.message->fate() != Fate::kOpen; });
      } else {
        count_ = entries_.size();
      }
    }
  }

  bool StageTask(size_t i, BlindingSource& blinding, MdCtxPtr& hash) const noexcept {
    Progress& message = *entries_[i].message;
    try {
      const KeyMessage coded(message);
      const SigningKernel::Staged staged = {entries_[i].key, coded.encoded_bytes()};
      if (coded.Encode(kernel_.Stage(TaskAt(i), staged, blinding), &hash)) return true;
      message.SendToCpu(CpuReason::kBadInput);
    } catch (const std::exception&) {
      message.SendToCpu(CpuReason::kDeviceError);
    }
    return false;
  }

  void WipeTasks() noexcept {
    for (size_t i = 0; i < entries_.size(); ++i) kernel_.Wipe(TaskAt(i));
  }

  // A payload's last launch is its smallest, and so is ready first. If it started first too, it
  // would hold multiprocessors that the longer blocks of the others need at once.
  void AwaitEarlierLaunches() const {
    const uint64_t own = backend_.filling_since_[index_];
    for (const std::atomic<uint64_t>& other : backend_.filling_since_) {
      if (const uint64_t turn = other; turn != 0 && turn < own) other.wait(turn);
    }
  }

  void EndTurn() noexcept {
    std::atomic<uint64_t>& turn = backend_.filling_since_[index_];
    if (turn.exchange(0) != 0) turn.notify_all();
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
  bool ends_a_payload_ = false;
  std::vector<Entry> entries_;
  size_t count_ = 0;  // Of the launch's tasks, once each entry has one.
  const Scheme* scheme_ = nullptr;
  size_t answered_ = 0;
  std::optional<Duration> in_flight_for_;  // The launch's estimate, once it has started.
  Time next_health_check_;
};

std::unique_ptr<Stream> SigningBackend::OpenStream(size_t index, LoopRunner& loops) {
  const std::lock_guard lock(mutex_);
  if (!opened_.kernel) opened_ = open_();
  const auto streams = static_cast<size_t>(opened_.kernel->shape().streams);
  if (filling_since_.empty()) filling_since_ = std::vector<std::atomic<uint64_t>>(streams);
  streams_ = streams;
  return std::make_unique<SigningStream>(*this, static_cast<int>(index), loops);
}

}  // namespace

std::unique_ptr<Backend> MakeSigningBackend(std::function<PayloadKernel()> open, Family family,
                                            size_t position) {
  return std::make_unique<SigningBackend>(std::move(open), family, position);
}

}  // namespace gpussl::payloads
