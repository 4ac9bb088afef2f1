// AES, HMAC and records on a BulkDevice.
#include <algorithm>

#include "batching/payloads/backend.h"

namespace gpussl::payloads {
namespace {

using bulk::Memory;

// A copy engine pauses between copies, so they should be long. But nothing overlaps a payload's
// first and last, so those should be short.
constexpr uint64_t kLightestSlice = 8 << 20;
constexpr uint64_t kHeaviestSlice = 32 << 20;
constexpr uint64_t kSlicesInDepth = 6;

// While a launch's slowest thread runs, the other lanes must have enough to keep the bus busy.
constexpr uint64_t kLeastWeight = 7 << 20;
constexpr uint64_t kMostWeight = 128 << 20;
constexpr int64_t kWeightPerNanosecond = 12;
constexpr uint64_t kResidentDiscount = 8;  // Data that crosses no bus weighs less.

constexpr size_t kCopyPart = 256 << 10;
constexpr int kPatience = 256;  // The expected time leaves out the bus, and the other lanes.

// Messages that name their keys by the same offsets share a schedule. No key's bytes are compared.
struct KeyName {
  explicit KeyName(const Progress& of)
      : buffer(reinterpret_cast<uintptr_t>(of.submission().payload.keys)), mac(of.operation().mac) {
    const gpussl_message& from = of.message();
    if (of.operation().uses_aes) aes_place = uint64_t{from.key_offset} << 8 | from.key_length;
    if (mac != GPUSSL_DIGEST_NONE) {
      mac_place = uint64_t{from.mac_key_length} << 32 | from.mac_key_offset;
    }
  }
  auto operator<=>(const KeyName&) const = default;

  uint64_t buffer;
  uint64_t aes_place = 0;  // Each place is an offset and a length.
  uint64_t mac_place = 0;
  gpussl_digest mac;
};

bool IsResident(bulk::Places places) {
  return places.input == Memory::kDevice && places.output == Memory::kDevice;
}

struct BulkBackend final : Backend {
  explicit BulkBackend(std::shared_ptr<BulkDevice> opened) : device(std::move(opened)) {}

  [[nodiscard]] size_t streams() const override { return device->streams().size(); }
  [[nodiscard]] std::unique_ptr<Stream> OpenStream(size_t index, LoopRunner& loops) override;
  [[nodiscard]] bool Reaches(const Submission& submission) const override {
    const auto [input, output] = submission.places;
    return input != Memory::kOrdinary || output != Memory::kOrdinary;
  }

  const std::shared_ptr<BulkDevice> device;
};

class BulkStream final : public Stream {
 public:
  BulkStream(BulkBackend& backend, int index, LoopRunner& loops)
      : device_(*backend.device), index_(index), backend_(backend), loops_(loops) {
    copies_.reserve(memory_.tasks.size());
    keys_.reserve(memory_.tasks.size());
    builder_.emplace(memory_, &copies_);
  }

  [[nodiscard]] size_t capacity() const override { return memory_.tasks.size(); }

  [[nodiscard]] uint64_t WantedWeight(const Submission& from, Place place) override {
    if (weight_ >= std::max<uint64_t>(kLeastWeight, longest_.count() * kWeightPerNanosecond)) {
      return 0;
    }
    const uint64_t slice = std::clamp(place.depth / kSlicesInDepth, kLightestSlice, kHeaviestSlice);
    if (IsResident(from.places)) return slice;
    const uint64_t room = builder_->LongestInput(from.places);
    return weight_ < room - room / 8 ? std::min(slice, room - weight_) : 0;
  }

  [[nodiscard]] bool Add(Progress& message) override {
    const bulk::Places places = message.submission().places;
    const uint64_t limit = builder_->LongestInput(places);
    message.NextTask(std::min<uint64_t>(limit, message.operation().longest_piece), task_);
    if (weight_ >= kMostWeight || !builder_->HasRoomFor(task_, places)) return false;

    task_.key = NumberOfKey(message);
    builder_->Add(task_, places);
    longest_ = std::max(longest_, bulk::SerialLatency(task_.op, task_.length, kib_latency_));
    bytes_ += task_.length;
    weight_ += IsResident(places) ? task_.length / kResidentDiscount : task_.length;
    return true;
  }

  Started Start(std::span<Progress> messages) override {
    if (messages.empty()) {
      builder_->AddKey().aes_bytes = bulk::kAesBlock;
      builder_->Add({.op = bulk::Op::kCtr}, {Memory::kDevice, Memory::kDevice});
    }
    WipeStagingFrom(builder_->staged_bytes());
    CopyStaged(&bulk::Move::to);
    const bulk::Launch& launch = builder_->launch();
    device_.Start(index_, launch);
    backend_.launches.Add();
    backend_.key_schedules.Add(launch.counts.keys);

    // Many threads hide each other's waits, and a parallel one takes two blocks at once.
    constexpr int kOverALoneThread = 4;
    const Duration shared =
        kib_latency_ * static_cast<int64_t>(bytes_ >> 10) / (kOverALoneThread * device_.width());
    const Duration expected = bulk::kLaunchLatency + std::max(longest_, shared);
    return {.batch = launch.counts.tasks,
            .expected = expected * 15 / 16,
            .patience = kPatience * expected};
  }

  [[nodiscard]] bool IsDone() override { return device_.IsDone(index_); }

  void Collect(std::span<Progress> messages) override {
    for (uint32_t i = 0; builder_->staged_bytes() != 0 && i < messages.size(); ++i) {
      const Progress& message = messages[i];
      if (message.fate() == Fate::kOpen &&
          message.submission().places.output == Memory::kOrdinary) {
        const std::span<const uint8_t> staged = builder_->StagedOutputOf(i);
        copies_.push_back({staged.data(), message.output(), staged.size()});
      }
    }
    CopyStaged(&bulk::Move::from);
    for (uint32_t i = 0; i < messages.size(); ++i) {
      if (messages[i].fate() == Fate::kOpen) messages[i].Advance(builder_->ResultOf(i));
    }
  }

  void Clear() noexcept override {
    builder_.emplace(memory_, &copies_);
    copies_.clear();
    if (hashed_ != 0) std::ranges::fill(key_table_, 0);
    hashed_ = 0;
    keys_.clear();
    task_ = {};
    longest_ = {};
    bytes_ = 0;
    weight_ = 0;
  }

  void Rest() noexcept override { WipeStagingFrom(0); }

 private:
  // Names that come in rising order are all new, and need no table.
  uint32_t NumberOfKey(const Progress& message) {
    const auto next = static_cast<uint32_t>(keys_.size());
    const KeyName& name = keys_.emplace_back(message);
    uint32_t number = next;
    if (hashed_ != 0 || (next != 0 && name <= keys_[next - 1])) {
      for (; hashed_ <= next; ++hashed_) number = FindOrInsert(hashed_);
    }
    if (number == next) {
      message.FillKey(builder_->AddKey());
    } else {
      keys_.pop_back();
      --hashed_;
    }
    return number;
  }

  // FindOrInsert returns the number of the first key that has this one's name.
  uint32_t FindOrInsert(uint32_t number) {
    // Fibonacci hashing: the product's top bits depend on all of the name's.
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    constexpr int kTableBits = bulk::kTaskIndexBits + 1;
    const KeyName& name = keys_[number];
    const uint64_t mixed = name.buffer + name.aes_place + (name.mac_place << 29);
    for (size_t place = mixed * kGoldenRatio >> (64 - kTableBits);; ++place) {
      uint16_t& entry = key_table_[place % key_table_.size()];
      if (entry == 0) entry = number + 1;
      if (keys_[entry - 1] == name) return entry - 1;
    }
  }

  void WipeStagingFrom(size_t kept) {
    if (staged_ > kept) Wipe(&memory_.staging[kept], staged_ - kept);
    staged_ = kept;
  }

  // One core cannot copy as fast as the bus, so each takes a part of the staging memory. `staged`
  // names the end of the copies that lies there, in rising order.
  void CopyStaged(auto staged) {
    if (copies_.empty()) return;
    const auto start_of = [&](const bulk::Move& copy) -> size_t {
      return copy.*staged - memory_.staging.data();
    };
    const auto end_of = [&](const bulk::Move& copy) { return start_of(copy) + copy.bytes; };
    const auto copy_part = [&](size_t part) {
      const size_t first = part * kCopyPart;
      const size_t end = first + kCopyPart;
      for (auto copy = std::ranges::upper_bound(copies_, first, {}, end_of);
           copy != copies_.end() && start_of(*copy) < end; ++copy) {
        const size_t skip = first - std::min(first, start_of(*copy));
        const size_t until = std::min(end - start_of(*copy), copy->bytes);
        std::copy(copy->from + skip, copy->from + until, copy->to + skip);
      }
    };
    loops_.ParallelFor((end_of(copies_.back()) + kCopyPart - 1) / kCopyPart, std::cref(copy_part));
    copies_.clear();
  }

  BulkDevice& device_;
  const int index_;
  BulkBackend& backend_;
  LoopRunner& loops_;
  bulk::StreamMemory& memory_ = device_.streams()[index_];
  const Duration kib_latency_ = device_.kib_latency();

  std::vector<bulk::Move> copies_;  // Into the staging memory before a launch, and out after it.
  size_t staged_ = 0;               // How much of that memory is not wiped.
  std::optional<bulk::LaunchBuilder> builder_;
  std::vector<KeyName> keys_;  // The table has the numbers, plus 1, of hashed_ of them.
  uint32_t hashed_ = 0;
  std::array<uint16_t, size_t{2} * bulk::kMaxTasks> key_table_ = {};
  Wiped<bulk::Task> task_;
  Duration longest_ = {};
  uint64_t bytes_ = 0;
  uint64_t weight_ = 0;
};

std::unique_ptr<Stream> BulkBackend::OpenStream(size_t index, LoopRunner& loops) {
  device->TakePools(static_cast<int>(index));
  return std::make_unique<BulkStream>(*this, static_cast<int>(index), loops);
}

}  // namespace

std::unique_ptr<Backend> MakeBulkBackend(std::shared_ptr<BulkDevice> device) {
  return std::make_unique<BulkBackend>(std::move(device));
}

}  // namespace gpussl::payloads
