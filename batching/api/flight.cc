#include "batching/api/flight.h"

#include <algorithm>

#include "batching/api/message.h"

namespace gpussl::api {
namespace {

using bulk::Memory;

// Longer serial pieces would keep a lane from other work for too long.
constexpr uint64_t kLongestAesPiece = 64 << 10;
constexpr uint64_t kLongestHashPiece = 256 << 10;

// A launch is kept small, so that the first copy and the last, which nothing overlaps, are short.
// But while its slowest thread runs, the other lanes must have enough to keep the bus busy.
constexpr uint64_t kLeastWeight = 8 << 20;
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
  const uint64_t mixed = (reinterpret_cast<uintptr_t>(name.buffer) + name.aes_offset +
                          (uint64_t{name.mac_offset} << 29)) *
                         0x9e3779b97f4a7c15;
  for (auto place = static_cast<uint32_t>(mixed >> 40);; ++place) {
    place %= 2 * bulk::kMaxTasks;
    uint16_t& number = table_[place];
    if (number >= names_.size() || names_[number].place != place) {
      number = static_cast<uint16_t>(names_.size());
      names_.push_back({name, place});
    }
    if (names_[number].name == name) return number;
  }
}

Flight::Flight(BulkDevice& device, int lane, KeyIndex& keys)
    : device_(device), keys_(keys), builder_(device.lanes()[lane]) {
  keys.Clear();
}

bool Flight::Add(Progress& progress) {
  if (weight_ >= std::max<uint64_t>(kLeastWeight, longest_.count() * kWeightPerNanosecond))
    return false;
  const bulk::Places places = progress.job().places;
  const bulk::Op op = OpOf(progress.message());
  uint64_t limit = builder_.LongestInput(places);
  if (bulk::IsSerial(op))
    limit = std::min(limit, op == bulk::Op::kHmac ? kLongestHashPiece : kLongestAesPiece);
  Wiped<bulk::Task> task = progress.NextTask(limit);
  if (!builder_.HasRoomFor(task, places)) return false;

  task.key = keys_.Find(KeyNameOf(progress));
  if (task.key == launch().counts.keys) progress.FillKey(builder_.AddKey());
  builder_.Add(task, places);
  longest_ = std::max(longest_, bulk::SerialLatency(op, task.length, device_.kib_latency()));
  bytes_ += task.length;
  const bool resident = places.input == Memory::kDevice && places.output == Memory::kDevice;
  weight_ += resident ? task.length / kResidentDiscount : task.length;
  messages_.emplace_back(std::move(progress));
  return true;
}

Duration Flight::expected() const {
  const Duration shared =
      device_.kib_latency() * static_cast<int64_t>(bytes_ >> 10) / device_.width();
  return bulk::kLaunchLatency + std::max(longest_, shared);
}

void Flight::Land(Counters& counters, std::deque<Progress>& unfinished) {
  const Time now = Clock::now();
  // Neighbours from one job are counted together.
  const Job* job = nullptr;
  Duration latency = {};
  uint64_t finished[kAlgorithmNames.size()] = {};
  const auto count = [&] {
    for (const Algorithm algorithm : {kAes, kHmac}) {
      counters[algorithm].RecordDevice(launch().counts.tasks, latency,
                                       std::exchange(finished[algorithm], 0));
    }
  };
  for (uint32_t i = 0; i < messages_.size(); ++i) {
    if (!messages_[i]) continue;
    Progress& progress = *messages_[i];
    if (job != &progress.job()) {
      count();
      job = &progress.job();
      latency = now - job->submitted;
    }
    std::ranges::copy(builder_.StagedOutputOf(i), progress.output());
    if (progress.Advance(builder_.ResultOf(i))) {
      ++finished[AlgorithmOf(progress.message())];
    } else {
      unfinished.push_back(std::move(progress));
    }
  }
  count();
  messages_.clear();  // Before the wiping, for which the callers need not wait.
}

std::vector<Progress> Flight::Withdraw() {
  std::vector<Progress> withdrawn;
  for (std::optional<Progress>& progress : messages_) {
    if (progress && progress->job().places.input == Memory::kOrdinary &&
        progress->job().places.output == Memory::kOrdinary) {
      withdrawn.push_back(std::move(*std::exchange(progress, std::nullopt)));
    }
  }
  return withdrawn;
}

std::vector<Progress> Flight::Fail() {
  std::vector<Progress> whole;
  for (std::optional<Progress>& progress : messages_) {
    if (!progress) continue;
    if (progress->job().places.output != Memory::kOrdinary && progress->is_in_place()) {
      progress->Fail(GPUSSL_DEVICE_ERROR);
    } else {
      whole.push_back(std::move(*progress));
    }
  }
  messages_.clear();
  return whole;
}

}  // namespace gpussl::api
