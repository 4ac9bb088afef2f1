#include "batching/commands/mpi/coordinator.h"

#include <algorithm>
#include <cstdio>

namespace gpussl::mpi {
namespace {

constexpr size_t kChunksInHand = 3;  // One can travel each way while a rank works on another.
constexpr uint32_t kLargestChunk = 32768;
constexpr Duration kTurnaround = 100ms;

}  // namespace

void Coordinator::Run() {
  try {
    while (written_ < files_.blocks()) {
      HandOut();
      Collect();
      while (!early_.empty() && early_.begin()->first == written_) {
        auto next = early_.extract(written_);
        files_.Append(next.mapped());
        written_ += next.mapped().header().count;
      }
      ShowProgress();
    }
    files_.Commit();
  } catch (const std::exception&) {
    StopAll();
    throw;
  }
  StopAll();
}

void Coordinator::HandOut() {
  // This bounds the memory that a slow rank can tie up.
  const uint64_t window = 2 * kChunksInHand * kLargestChunk * ranks_.size();
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    Rank& rank = ranks_[index];
    while (rank.sent.size() < kChunksInHand && handed_out_ < files_.blocks() &&
           handed_out_ - written_ < window) {
      // Chunks shrink towards the end, so that the ranks finish together.
      const uint64_t left = files_.blocks() - handed_out_;
      const uint64_t share = ranks_.size() == 1 ? left : 1 + left / (kChunksInHand * ranks_.size());
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(rank.chunk, share));
      Packet chunk = files_.Read(handed_out_, count);
      index == 0 ? worker_.Take(std::move(chunk)) : post_.Send(index, std::move(chunk));
      handed_out_ += count;
      rank.sent.push_back(Clock::now());
    }
  }
}

void Coordinator::Collect() {
  std::optional<Post::Letter> letter = post_.Receive();
  if (letter) Accept(letter->from, std::move(letter->packet));
  if (auto own = worker_.Await(letter ? 0ns : post_.nap())) Accept(0, std::move(*own));
}

void Coordinator::Accept(int index, Packet answer) {
  Rank& rank = ranks_[index];
  const Duration took = Clock::now() - rank.sent.front();
  rank.sent.pop_front();
  const auto [first, count, results] = answer.header();
  if (took < kTurnaround) {
    rank.chunk = std::clamp(count * (took < kTurnaround / 8 ? 8 : 2), rank.chunk, kLargestChunk);
  }
  if (took > 4 * kTurnaround) rank.chunk = std::max(count / 2, 1U);
  early_.emplace(first, std::move(answer));
}

void Coordinator::ShowProgress() {
  static const bool kToTerminal = isatty(STDERR_FILENO) != 0;
  const Time now = Clock::now();
  if (now - last_shown_ < 1s) return;
  last_shown_ = now;
  std::fprintf(stderr, "%s of %s blocks (%s%%)%c", std::to_string(written_).c_str(),
               std::to_string(files_.blocks()).c_str(),
               std::to_string(100 * written_ / files_.blocks()).c_str(), kToTerminal ? '\r' : '\n');
}

void Coordinator::StopAll() {
  while (std::ranges::any_of(ranks_, [](const Rank& rank) { return !rank.sent.empty(); })) {
    Collect();
  }
  for (int index = 1; index < std::ssize(ranks_); ++index) post_.Send(index, Packet({}, 0));
  post_.Flush();
}

}  // namespace gpussl::mpi
