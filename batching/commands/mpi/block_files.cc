#include "batching/commands/mpi/block_files.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpussl::mpi {

BlockFiles::BlockFiles(const Options& options, size_t block_bytes)
    : in_name_(options.in),
      block_bytes_(block_bytes),
      in_(open(options.in.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status = {};
  if (!in_ || fstat(in_.get(), &status) != 0) ThrowErrno("cannot read " + in_name_);
  if (!S_ISREG(status.st_mode)) throw std::runtime_error(in_name_ + " is not a regular file");
  blocks_ = status.st_size / block_bytes;
  if (const size_t rest = status.st_size % block_bytes; rest != 0) {
    throw std::runtime_error("block " + std::to_string(blocks_) + " of " + in_name_ + " has " +
                             std::to_string(rest) + " bytes, not " + std::to_string(block_bytes));
  }
  const mode_t mask = umask(0);
  umask(mask);
  const mode_t mode = options.message.operation == GPUSSL_RSA_SIGN ? 0666 & ~mask : 0600;
  out_.emplace(options.out, mode).VanishOnSignals();
  if (!options.lengths.empty()) lengths_.emplace(options.lengths, mode).VanishOnSignals();
}

Packet BlockFiles::Read(uint64_t first, uint32_t count) const {
  Packet chunk({first, count, 0}, block_bytes_);
  auto offset = static_cast<off_t>(first * block_bytes_);
  for (std::span<uint8_t> left = chunk.blocks(); !left.empty();) {
    const ssize_t got = pread(in_.get(), left.data(), left.size(), offset);
    if (got < 0) ThrowErrno("cannot read " + in_name_);
    if (got == 0) throw std::runtime_error(in_name_ + " became shorter while it was being read");
    left = left.subspan(got);
    offset += got;
  }
  return chunk;
}

void BlockFiles::Append(Packet& answer) {
  const auto [first, count, results] = answer.header();
  const std::span<uint8_t> blocks = answer.blocks();
  size_t packed = 0;
  std::string lengths;
  for (size_t i = 0; i < count; ++i) {
    const gpussl_result result = answer.results()[i];
    if (result.status != GPUSSL_OK) {
      throw std::runtime_error("block " + std::to_string(first + i) + " of " + in_name_ + ": " +
                               gpussl_status_text(result.status));
    }
    const size_t start = i * (blocks.size() / count);
    if (packed != start) std::memmove(&blocks[packed], &blocks[start], result.length);
    packed += result.length;
    if (lengths_) lengths += std::to_string(result.length) + '\n';
  }
  out_.value().Write({reinterpret_cast<const char*>(blocks.data()), packed});
  if (lengths_) lengths_->Write(lengths);
}

void BlockFiles::Commit() {
  if (lengths_) lengths_->Commit();
  out_.value().Commit();
}

}  // namespace gpussl::mpi
