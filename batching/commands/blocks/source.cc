#include "batching/commands/blocks/source.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "batching/common/system/text.h"

namespace gpussl::blocks {
namespace {

constexpr size_t kLargestRead = 1 << 20;
// So many bytes of digests or ciphertexts never read as text.
constexpr size_t kSurelyText = 64;
// Long messages end a chunk at about this size.
constexpr size_t kFullBytes = 16 << 20;

}  // namespace

Source::Source(const Options& options, const Task& task)
    : name_(options.in == "-" ? "standard input" : options.in),
      block_bytes_(task.message.input_length),
      format_(options.format.value_or(Format::kRaw)),
      messages_(options.messages),
      hash_(task.hash),
      may_be_text_(options.signs && hash_ == nullptr && options.format == Format::kRaw),
      file_(options.in == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(options.in.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)),
      buffer_(kLongestLine + kLargestRead + 2),
      lines_(options.blank_lines, options.lone_cr) {
  struct stat status = {};
  if (!file_ || fstat(fd(), &status) != 0) ThrowErrno("cannot read " + name_);
  if (S_ISFIFO(status.st_mode)) fcntl(fd(), F_SETPIPE_SZ, kLargestRead);
  if (S_ISREG(status.st_mode) && status.st_size != 0) {
    size_ = status.st_size - std::min(lseek(fd(), 0, SEEK_CUR), status.st_size);
  }
  // What can be seen to be wrong is refused before any work, and text as text, whatever its size.
  Gather(kSurelyText);
  if (size_ && !has_lines() && *size_ % block_bytes_ != 0) {
    RefuseRest(*size_ / block_bytes_, *size_ % block_bytes_);
  }
}

size_t Source::Gather(size_t count) {
  // A file of blank lines must not keep the caller from its other duties.
  constexpr int kMostReads = 64;
  for (int reads = 0;; ++reads) {
    if (has_lines()) {
      ParseLines(count);
    } else {
      ParseBlocks(count);
    }
    if (ready_count_ >= count || is_full() || at_end_ || reads == kMostReads || !Read()) {
      return std::min(ready_count_, count);
    }
  }
}

bool Source::is_full() const { return block_bytes_ == 0 && ready_.size() >= kFullBytes; }

Packet Source::Take(uint32_t count) {
  const uint32_t lengths = block_bytes_ == 0 ? count : 0;
  const auto lengths_end = ready_lengths_.begin() + lengths;
  const size_t bytes = std::accumulate(ready_lengths_.begin(), lengths_end, count * block_bytes_);
  Packet chunk({.first = taken_, .count = count, .results = lengths}, bytes);
  for (uint32_t i = 0; i < lengths; ++i) chunk.results()[i] = {.length = ready_lengths_[i]};
  ready_lengths_.erase(ready_lengths_.begin(), lengths_end);

  const auto end = ready_.begin() + static_cast<ptrdiff_t>(bytes);
  std::copy(ready_.begin(), end, chunk.blocks().begin());
  ready_.erase(ready_.begin(), end);
  ready_count_ -= count;
  taken_ += count;
  return chunk;
}

std::optional<uint64_t> Source::total() const {
  if (has_ended()) return parsed();
  if (!size_) return std::nullopt;
  if (!has_lines()) return std::max(*size_ / block_bytes_, parsed());
  const double share = static_cast<double>(bytes_read_ - text_.size() + 1) /
                       static_cast<double>(std::max(*size_, bytes_read_) + 1);
  return static_cast<uint64_t>(static_cast<double>(parsed()) / share) + 1;
}

std::string Source::NameOf(uint64_t block) const {
  if (!has_lines()) return "block " + std::to_string(block) + " of " + name_;
  const Landmark& last = *--std::ranges::upper_bound(landmarks_, block, {}, &Landmark::block);
  return "line " + std::to_string(last.line + block - last.block) + " of " + name_;
}

void Source::ForgetUpTo(uint64_t block) {
  while (landmarks_.size() > 1 && landmarks_[1].block <= block) landmarks_.pop_front();
}

// Read returns false if it would have to wait.
bool Source::Read() {
  pollfd readable = {fd(), POLLIN};
  if (poll(&readable, 1, 0) <= 0) return false;
  const size_t kept = text_.size();
  std::memmove(buffer_.data(), text_.data(), kept);
  const ssize_t got = read(fd(), &buffer_[kept], kLargestRead);
  if (got < 0 && errno != EAGAIN && errno != EINTR) ThrowErrno("cannot read " + name_);
  text_ = {buffer_.data(), kept + std::max<ssize_t>(got, 0)};
  buffer_[text_.size()] = 0;
  bytes_read_ += text_.size() - kept;
  at_end_ = got == 0;
  if (at_end_ && bytes_read_ < size_.value_or(0)) {
    throw std::runtime_error(name_ + " became shorter while it was being read");
  }
  return got >= 0;
}

void Source::ParseBlocks(size_t count) {
  while (ready_count_ < count && text_.size() >= (at_end_ ? 1 : block_bytes_)) {
    const std::string_view block = text_.substr(0, block_bytes_);
    bytes_of_text_ = !may_be_text_ && ReadsAsText(block) ? bytes_of_text_ + block.size() : 0;
    const bool is_all_text = bytes_of_text_ == (at_end_ ? bytes_read_ : size_.value_or(UINT64_MAX));
    if (bytes_of_text_ >= kSurelyText || is_all_text) RefuseText(block);
    if (block.size() != block_bytes_) RefuseRest(parsed(), block.size());
    ready_.insert(ready_.end(), block.begin(), block.end());
    ++ready_count_;
    text_.remove_prefix(block.size());
  }
  if (at_end_ && bytes_read_ != 0 && bytes_of_text_ == bytes_read_) RefuseText("");
}

void Source::ParseLines(size_t count) try {
  while (ready_count_ < count && !is_full()) {
    const std::optional<std::string_view> line = lines_.Next(text_, at_end_);
    if (!line) return;
    AddLine(*line);
  }
} catch (const BadLine& bad) {
  throw std::runtime_error("line " + std::to_string(bad.line) + " of " + name_ + " " + bad.what());
}

void Source::AddLine(std::string_view line) {
  const uint64_t number = lines_.number();
  if (const Landmark& last = landmarks_.back(); number - last.line != parsed() - last.block) {
    landmarks_.push_back({parsed(), number});
  }
  ++ready_count_;
  const std::span bytes(reinterpret_cast<const uint8_t*>(line.data()), line.size());
  if (block_bytes_ == 0) {
    ready_.insert(ready_.end(), bytes.begin(), bytes.end());
    ready_lengths_.push_back(bytes.size());
    return;
  }
  ready_.resize(ready_.size() + block_bytes_);
  const std::span<uint8_t> block = std::span(ready_).last(block_bytes_);
  if (messages_) {
    hash_->of({bytes}, block.data());
    return;
  }
  try {
    DecodeLine(format_, Trim(line), block);
  } catch (const std::invalid_argument& error) {
    const bool is_size = std::string_view(error.what()).starts_with("holds");
    const char* const rule =
        hash_ != nullptr ? ", the size that --digest gives" : ", the key's size";
    throw BadLine(number, error.what() + std::string(is_size ? rule : ""));
  }
}

void Source::RefuseText(std::string_view sample) const {
  std::string letters(sample);
  std::erase_if(letters, [](uint8_t c) { return c <= ' ' || c > '~'; });
  std::string advice = "--format hex";
  if (letters.empty() || !HasOnlyHexDigits(letters)) {
    advice = "--format base64 or --format hex";
    if (hash_ != nullptr) advice += " for digests, or --messages to hash each line";
  }
  const bool from_start = bytes_of_text_ >= parsed() * block_bytes_;
  throw std::runtime_error((from_start ? name_ : NameOf(parsed())) +
                           " is text, where raw bytes were expected; use " + advice);
}

void Source::RefuseRest(uint64_t block, size_t bytes) const {
  throw std::runtime_error(NameOf(block) + " has " + std::to_string(bytes) + " bytes, not " +
                           std::to_string(block_bytes_));
}

}  // namespace gpussl::blocks
