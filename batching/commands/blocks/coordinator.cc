#include "batching/commands/blocks/coordinator.h"

#include <algorithm>
#include <cstdio>

namespace gpussl::blocks {
namespace {

constexpr size_t kChunksInHand = 3;  // One can travel each way while a rank works on another.
constexpr uint32_t kLargestChunk = 32768;
constexpr Duration kTurnaround = 100ms;
constexpr Duration kProgressEvery = 1s;

double InSeconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

Coordinator::Coordinator(Source& source, Sink& sink, Worker& worker, Peers* peers)
    : source_(source),
      sink_(sink),
      worker_(worker),
      peers_(peers),
      ranks_(peers != nullptr ? peers->ranks() : 1),
      on_terminal_(isatty(STDERR_FILENO) != 0 && !sink.is_terminal()) {
  if (ranks_.size() == 1 && worker.HasDevice()) ranks_[0].chunk = kLargestChunk;
}

void Coordinator::Run() try {
  for (;; Collect()) {
    Write();
    HandOut();
    if (source_.is_used_up() && written_ == source_.taken() && !IsWriting()) break;
    ShowProgress();
  }
  writing_ = std::async(std::launch::async, [this] { sink_.Commit(); });
  while (IsWriting()) Collect();
  EndProgress();
} catch (const std::exception&) {
  EndProgress();
  wants_input_ = false;
  while (std::ranges::any_of(ranks_, [](const Rank& rank) { return !rank.sent.empty(); })) {
    Collect();
  }
  throw;
}

void Coordinator::HandOut() {
  // This bounds the memory that a slow rank or a slow sink can tie up.
  const uint64_t window = (2 * ranks_.size() - 1) * kChunksInHand * kLargestChunk;
  wants_input_ = false;
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    Rank& rank = ranks_[index];
    while (rank.sent.size() < kChunksInHand && source_.taken() - written_ < window) {
      uint64_t wanted = rank.chunk;
      if (const auto total = source_.total(); total && ranks_.size() != 1) {
        // Chunks shrink towards the end, so that the ranks finish together.
        wanted = std::min(wanted, 1 + (*total - source_.taken()) / (kChunksInHand * ranks_.size()));
      }
      const size_t count = source_.Gather(wanted);
      wants_input_ = count < wanted && !source_.has_ended() && !source_.is_full();
      // While a rank has work, a slow pipe has time to fill its next chunk.
      if (count == 0 || (wants_input_ && !rank.sent.empty())) break;
      Packet chunk = source_.Take(count);
      index == 0 ? worker_.Take(std::move(chunk)) : peers_->Send(index, std::move(chunk));
      rank.sent.push_back(Clock::now());
    }
  }
}

void Coordinator::Collect() {
  Duration nap = writing_.valid() ? 250us : kProgressEvery;
  if (peers_ != nullptr) {
    std::optional<Peers::Letter> letter = peers_->Receive();
    nap = std::min(nap, letter ? 0ns : peers_->nap());
    if (letter) Accept(letter->from, std::move(letter->packet));
  }
  if (auto own = worker_.Await(nap, wants_input_ ? source_.fd() : -1)) Accept(0, std::move(*own));
}

void Coordinator::Accept(int index, Packet answer) {
  Rank& rank = ranks_[index];
  const Duration took = Clock::now() - rank.sent.front();
  rank.sent.pop_front();
  const uint64_t first = answer.header().first;
  const uint32_t count = answer.header().count;
  if (took < kTurnaround) {
    rank.chunk = std::clamp(count * (took < kTurnaround / 8 ? 8 : 2), rank.chunk, kLargestChunk);
  }
  if (took > 4 * kTurnaround) rank.chunk = std::max(count / 2, 1U);
  early_.emplace(first, std::move(answer));
}

// IsWriting throws what the sink threw.
bool Coordinator::IsWriting() {
  if (writing_.valid() && writing_.wait_for(0s) == std::future_status::ready) writing_.get();
  return writing_.valid();
}

void Coordinator::Write() {
  if (IsWriting() || !early_.contains(written_)) return;
  Packet answer = std::move(early_.extract(written_).mapped());
  for (const gpussl_result& result : std::span(answer.results(), answer.header().count)) {
    if (result.status != GPUSSL_OK) {
      throw std::runtime_error(source_.NameOf(written_) + ": " + answer.header().failure.data());
    }
    ++written_;
  }
  source_.ForgetUpTo(written_);
  writing_ = std::async(std::launch::async, &Sink::Append, &sink_, std::move(answer));
}

void Coordinator::ShowProgress() {
  const Time now = Clock::now();
  if (now - last_shown_ < kProgressEvery || (!on_terminal_ && peers_ == nullptr)) return;
  last_shown_ = now;
  const uint64_t total = source_.total().value_or(0);
  std::string text = std::to_string(written_);
  if (total != 0) text += (source_.has_lines() ? " of about " : " of ") + std::to_string(total);
  text += " blocks";
  if (total != 0) text += " (" + std::to_string(100 * written_ / total) + "%)";
  std::fprintf(stderr, "%s, %.0f a second%s", text.c_str(),
               static_cast<double>(written_) / InSeconds(now - start_),
               on_terminal_ ? "\033[K\r" : "\n");
}

void Coordinator::EndProgress() const {
  if (on_terminal_ && last_shown_ != start_) std::fputs("\033[K", stderr);
}

std::string Summary(uint64_t blocks, Duration took, uint64_t on_device, const std::string& where) {
  char seconds[32];
  std::snprintf(seconds, sizeof(seconds), "%.3f s", InSeconds(took));
  return std::to_string(blocks) + " blocks in " + seconds + where + ": " +
         std::to_string(on_device) + " on a device, " + std::to_string(blocks - on_device) +
         " on the CPU";
}

}  // namespace gpussl::blocks
