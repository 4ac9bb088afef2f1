#include "batching/payloads/flight.h"

#include <algorithm>

#include "batching/payloads/message.h"

namespace gpussl::api {
namespace {

using bulk::Memory;

// Longer serial pieces would keep a lane from other work for too long.
constexpr uint64_t kLongestAesPiece = 64 << 10;
constexpr uint64_t kLongestHashPiece = 256 << 10;

// While a launch's slowest thread runs, the other lanes must have enough to keep the bus busy.
constexpr uint64_t kLeastWeight = 7 << 20;
constexpr uint64_t kMostWeight = 128 << 20;
constexpr int64_t kWeightPerNanosecond = 12;
constexpr uint64_t kResidentDiscount = 8;  // Data that crosses no bus weighs less.

KeyIndex::Name KeyNameOf(const Progress& progress) {
  const gpussl_message& message = progress.message();
  const bool aes = UsesAes(message);
  const bool mac = UsesMac(message);
  return {progress.job().payload.keys, aes ? message.key_offset : 0, aes ? message.key_length : 0,
          mac ? message.mac_key_offset : UINT32_MAX, mac ? message.mac_key_length : UINT32_MAX};
}

}  // namespace

uint32_t KeyIndex::Find(const Name& name) {
  const auto next = static_cast<uint32_t>(names_.size());
  const Name* const last = next != 0 ? &names_.back().name : nullptr;
  if (last != nullptr && name == *last) return next - 1;
  const auto rank = [](const Name& of) { return uint64_t{of.aes_offset} << 32 | of.mac_offset; };
  const bool rises = last == nullptr || (name.buffer == last->buffer && rank(name) > rank(*last));
  Entry& entry = names_.emplace_back();
  entry.name = name;
  entry.place = UINT32_MAX;
  if (hashed_ == 0 && rises) return next;

  for (; hashed_ < next; ++hashed_) Place(names_[hashed_].name, hashed_);
  const uint32_t number = Place(name, next);
  if (number != next) names_.pop_back();
  hashed_ = static_cast<uint32_t>(names_.size());
  return number;
}

uint32_t KeyIndex::Place(const Name& name, uint32_t number) {
  const uint64_t mixed = (reinterpret_cast<uintptr_t>(name.buffer) + name.aes_offset +
                          (uint64_t{name.mac_offset} << 29)) *
                         0x9e3779b97f4a7c15;
  for (auto place = static_cast<uint32_t>(mixed >> 40);; ++place) {
    place %= 2 * bulk::kMaxTasks;
    uint16_t& there = table_[place];
    if (there >= names_.size() || names_[there].place != place) {
      there = static_cast<uint16_t>(number);
      names_[number].place = place;
    }
    if (names_[there].name == name) return there;
  }
}

Flight::Flight(BulkDevice& device, int lane, KeyIndex& keys, std::span<Progress> messages)
    : device_(device),
      keys_(keys),
      builder_(device.streams()[lane]),
      messages_(messages),
      kib_latency_(device.kib_latency()) {
  keys.Clear();
}

Flight::~Flight() {
  runs_.clear();  // Before the wiping, for which the callers need not wait.
  Wipe(messages_.data(), launch().counts.tasks * sizeof(Progress));
}

bool Flight::Add(const std::shared_ptr<Job>& job, const Progress& progress) {
  const uint32_t index = launch().counts.tasks;
  if (index == messages_.size() || weight_ >= kMostWeight) {
    return false;
  }
  const bulk::Places places = job->places;
  const bulk::Op op = OpOf(progress.message());
  uint64_t limit = builder_.LongestInput(places);
  if (bulk::IsSerial(op)) {
    limit = std::min(limit, op == bulk::Op::kHmac ? kLongestHashPiece : kLongestAesPiece);
  }
  (messages_[index] = progress).NextTask(limit, task_);
  if (!builder_.HasRoomFor(task_, places)) {
    messages_[index] = {};
    return false;
  }

  if (runs_.empty() || runs_.back().job != job) runs_.push_back({job, index, index});
  task_.key = keys_.Find(KeyNameOf(progress));
  if (task_.key == launch().counts.keys) progress.FillKey(builder_.AddKey());
  builder_.Add(task_, places);
  ++runs_.back().end;
  longest_ = std::max(longest_, bulk::SerialLatency(op, task_.length, kib_latency_));
  bytes_ += task_.length;
  const bool resident = places.input == Memory::kDevice && places.output == Memory::kDevice;
  weight_ += resident ? task_.length / kResidentDiscount : task_.length;
  return true;
}

bool Flight::is_heavy_enough() const {
  return weight_ >= std::max<uint64_t>(kLeastWeight, longest_.count() * kWeightPerNanosecond);
}

void Flight::AddProbe() {
  builder_.AddKey().aes_bytes = bulk::kAesBlock;
  builder_.Add({.op = bulk::Op::kCtr}, {Memory::kDevice, Memory::kDevice});
}

Duration Flight::expected() const {
  // Many threads hide each other's waits, and a parallel one takes two blocks at once.
  constexpr int kOverALoneThread = 4;
  const Duration shared =
      kib_latency_ * static_cast<int64_t>(bytes_ >> 10) / (kOverALoneThread * device_.width());
  return bulk::kLaunchLatency + std::max(longest_, shared);
}

void Flight::Land(Counters& counters, std::deque<Pending>& unfinished) {
  const Time now = Clock::now();
  for (const Run& run : runs_) {
    if (!run.job) continue;
    const bool staged = run.job->places.output == Memory::kOrdinary;
    uint64_t finished[kAlgorithmNames.size()] = {};
    for (uint32_t i = run.first; i < run.end; ++i) {
      Progress& progress = messages_[i];
      if (staged) std::ranges::copy(builder_.StagedOutputOf(i), progress.output());
      if (progress.Advance(builder_.ResultOf(i))) {
        ++finished[AlgorithmOf(progress.message())];
      } else {
        unfinished.push_back({run.job, progress});
      }
    }
    for (const Algorithm algorithm : {kAes, kHmac}) {
      counters[algorithm].RecordDevice(launch().counts.tasks, now - run.job->submitted,
                                       finished[algorithm]);
    }
  }
}

std::vector<Pending> Flight::Withdraw() {
  std::vector<Pending> withdrawn;
  for (Run& run : runs_) {
    if (!run.job || run.job->places.input != Memory::kOrdinary ||
        run.job->places.output != Memory::kOrdinary) {
      continue;
    }
    const std::shared_ptr<Job> job = std::move(run.job);
    for (uint32_t i = run.first; i < run.end; ++i) withdrawn.push_back({job, messages_[i]});
  }
  return withdrawn;
}

std::vector<Pending> Flight::Fail() {
  std::vector<Pending> whole;
  for (const Run& run : std::exchange(runs_, {})) {
    for (uint32_t i = run.first; run.job && i < run.end; ++i) {
      if (run.job->places.output != Memory::kOrdinary && messages_[i].is_in_place()) {
        messages_[i].Fail(GPUSSL_DEVICE_ERROR);
      } else {
        whole.push_back({run.job, messages_[i]});
      }
    }
  }
  return whole;
}

}  // namespace gpussl::api
