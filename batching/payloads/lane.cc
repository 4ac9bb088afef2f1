#include "batching/payloads/lane.h"

#include <algorithm>

namespace gpussl::payloads {
namespace {

constexpr Duration kShortestNap = 20us;
constexpr Duration kLongestNap = 10ms;
constexpr Duration kPoll = 100us;  // A nap can last this much longer than was asked.
constexpr Duration kGrace = 2s;    // For an overdue launch, once the engine ends.

class Lane {
 public:
  Lane(Queue& queue, LaneGroup& group, size_t number)
      : queue_(queue), group_(group), number_(number) {}

  void Serve() {
    MoveTo(group_.near_cores);
    while (AwaitTurn()) TakeTurn();
  }

 private:
  // Neighbours in the launch that are of one payload. A run that has been given up has none.
  struct Run {
    std::shared_ptr<Submission> submission;
    size_t first;
    size_t end;
  };

  enum class DeviceIs : uint8_t { kStopped, kStillRunning };

  std::span<Progress> messages() { return std::span(messages_).first(count_); }

  // AwaitTurn returns false when it is time to stop.
  bool AwaitTurn() {
    ShedUnfinished();
    if (!unfinished_.empty()) return true;
    if (!queue_.HasWork(group_)) {
      if (stream_) stream_->Rest();
      if (!queue_.AwaitWork(group_, number_)) return false;
    }
    std::this_thread::sleep_until(group_.next_launch.load());
    return true;
  }

  void TakeTurn() {
    batch_ = 0;
    try {
      FillAndLaunch();
    } catch (const std::exception& error) {
      Fail(error.what(), DeviceIs::kStopped);
    }
    for (Run& run : runs_) Settle(run);
    runs_.clear();
    has_launched_ = false;
    // The callers have their answers, and need not wait for the wiping.
    if (count_ != 0) Wipe(messages_.data(), count_ * sizeof(Progress));
    count_ = 0;
    if (stream_) stream_->Clear();
  }

  void FillAndLaunch() {
    const bool is_probe = group_.wants_probe.exchange(false);
    const Time began = Clock::now();
    if (!stream_) stream_ = group_.backend.OpenStream(number_, queue_);
    messages_.resize(stream_->capacity());
    if (!is_probe) Fill();
    queue_.PutBack(std::exchange(slice_, {}));
    if (!is_probe && count_ == 0) return;

    has_launched_ = true;
    const Stream::Started launch = stream_->Start(messages());
    batch_ = launch.batch;
    if (!Await(launch)) {
      Fail("the device did not answer in time", DeviceIs::kStillRunning);
      return;
    }
    stream_->Collect(messages());
    last_turn_ = Clock::now() - began;
    if (is_probe) queue_.Report(group_, Health::kWell);
    if (is_overdue_) --group_.backend.overdue_launches;
    is_overdue_ = false;
  }

  // Add returns false if the launch is full. `progress` are the arguments of a Progress.
  bool Add(const std::shared_ptr<Submission>& submission, const auto&... progress) {
    if (count_ == messages_.size()) return false;
    if (runs_.empty() || runs_.back().submission != submission) {
      runs_.push_back({submission, count_, count_});
    }
    Progress* const place = std::construct_at(&messages_[count_], progress...);
    if (!stream_->Add(*place)) {
      *place = {};
      return false;
    }
    runs_.back().end = ++count_;
    return true;
  }

  void Fill() {
    for (Pending& pending : unfinished_) {
      if (!Add(pending.submission, pending.progress)) return;
      pending.submission.reset();  // ShedUnfinished removes it.
    }
    for (;;) {
      slice_ = queue_.TakeFront(group_, number_, *stream_, last_turn_);
      if (!slice_.submission || !AddSlice()) return;
    }
  }

  // AddSlice leaves in slice_ what does not fit, and then returns false.
  bool AddSlice() {
    for (; slice_.first < slice_.end; ++slice_.first) {
      const Submission& from = *slice_.submission;
      const size_t index = from.IndexAt(slice_.first);
      const uint64_t weight = WeightOf(from.payload.messages[index], slice_.family);
      if (weight != 0 && !Add(slice_.submission, from, index)) return false;
      slice_.weight -= weight;
    }
    return true;
  }

  // Await returns false if the engine ends and the device still has not answered.
  bool Await(const Stream::Started& launch) {
    const Time started = Clock::now();
    const Time due = started + launch.expected;
    const Time late = started + group_.deadline + launch.patience;
    // Small launches are spaced so that the lanes last, and later payloads share one.
    const auto lanes = static_cast<int>(group_.backend.streams());
    const bool is_last = !queue_.HasWork(group_);
    group_.next_launch = is_last ? started + launch.expected / lanes : Time();
    if (launch.batch == 0) return true;

    const Time poll_from = is_last ? due - kPoll : due;
    for (Time now = started;; now = Clock::now()) {
      if (is_last && now >= poll_from && now < due + 2 * kPoll) {
        std::this_thread::yield();
      } else {
        // The later a launch is, the less a prompt look gains.
        const Duration nap = std::max(poll_from - now, (now - due) / 32);
        std::this_thread::sleep_for(std::clamp(nap, kShortestNap, kLongestNap));
      }
      const Time looked = Clock::now();
      if (stream_->IsDone()) return true;
      if (looked > late && !is_overdue_) Withdraw();
      if (looked - kGrace > std::max(late, queue_.ending_since())) return false;
    }
  }

  // The CPU redoes the messages that the device has only copies of. The others must wait.
  void Withdraw() {
    is_overdue_ = true;
    ++group_.backend.overdue_launches;
    queue_.Report(group_, Health::kStalled);
    for (Run& run : runs_) {
      if (group_.backend.Reaches(*run.submission)) continue;
      for (size_t i = run.first; i < run.end; ++i) messages_[i].SendToCpu(CpuReason::kDeadline);
      Settle(run);
    }
    ShedUnfinished();
  }

  void Fail(const char* problem, DeviceIs device) {
    queue_.Report(group_, Health::kFailed, problem);
    if (is_overdue_ && device == DeviceIs::kStopped) --group_.backend.overdue_launches;
    is_overdue_ = false;
    queue_.PutBack(std::exchange(slice_, {}));
    for (Progress& message : messages()) {
      if (message.fate() != Fate::kOpen) continue;
      // The CPU needs the whole input, and an output that the device will not write later.
      const bool was_reached = has_launched_ && group_.backend.Reaches(message.submission());
      if (was_reached && (device == DeviceIs::kStillRunning || message.is_in_place())) {
        message.Fail(GPUSSL_DEVICE_ERROR);
      } else {
        message.SendToCpu(CpuReason::kDeviceError);
      }
    }
  }

  // Settle passes each message on according to its fate, and lets go of the payload.
  void Settle(Run& run) {
    const std::shared_ptr<Submission> submission = std::move(run.submission);
    if (!submission) return;
    std::array<uint64_t, kAlgorithmNames.size()> done = {};
    for (const Progress& message : messages().subspan(run.first, run.end - run.first)) {
      switch (message.fate()) {
        case Fate::kDone:
          ++done[message.algorithm()];
          break;
        case Fate::kForCpu:
          queue_.GiveToCpu({submission, message}, message.why_cpu());
          break;
        case Fate::kOpen:
          KeepForNextLaunch({submission, message});
          break;
        case Fate::kFailed:
          break;
      }
    }
    const Duration latency = Clock::now() - submission->submitted;
    for (size_t i = 0; i < done.size(); ++i) {
      if (done[i] != 0) queue_.counters()[i].RecordDevice(batch_, latency, done[i]);
    }
  }

  void KeepForNextLaunch(Pending message) noexcept try {
    unfinished_.push_back(std::move(message));
  } catch (const std::bad_alloc&) {
    // It keeps the status that it started with.
  }

  // ShedUnfinished lets go of the unfinished messages that this lane is not to launch.
  void ShedUnfinished() {
    std::erase_if(unfinished_, [this](const Pending& pending) {
      if (!pending.submission || queue_.is_halting()) return true;
      const std::optional<CpuReason> reason = group_.WhyNot(*pending.submission);
      if (reason) queue_.GiveToCpu(pending, *reason);
      return reason.has_value();
    });
  }

  Queue& queue_;
  LaneGroup& group_;
  const size_t number_;

  std::unique_ptr<Stream> stream_;
  std::vector<Progress> messages_;  // The launch has the first count_.
  size_t count_ = 0;
  uint32_t batch_ = 0;  // How many of those the device took.
  std::vector<Run> runs_;
  Slice slice_;                      // What is left of the last that was taken.
  std::vector<Pending> unfinished_;  // Messages that wait for this lane's next launch.
  bool has_launched_ = false;
  bool is_overdue_ = false;
  Duration last_turn_ = {};
};

}  // namespace

void ServeLane(Queue& queue, LaneGroup& group, size_t number) {
  Lane(queue, group, number).Serve();
}

}  // namespace gpussl::payloads
