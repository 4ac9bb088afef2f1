#include "batching/commands/blocks/sink.h"

#include <sys/stat.h>

#include <filesystem>

#include "batching/common/system/text.h"

namespace gpussl::blocks {
namespace {

// What a path leads to. If that is nothing yet, it is a name in a folder.
struct Identity {
  bool operator==(const Identity&) const = default;

  dev_t device;
  ino_t inode;
  mode_t kind;
  std::string name;
};

// `standard` is the descriptor that "-" means, if any.
std::optional<Identity> IdentityOf(const std::string& path, int standard = -1) {
  struct stat status = {};
  if ((path == "-" && standard >= 0 ? fstat(standard, &status) : stat(path.c_str(), &status)) ==
      0) {
    return Identity{status.st_dev, status.st_ino, status.st_mode & S_IFMT};
  }
  if (path.empty() || errno != ENOENT) return std::nullopt;
  const std::filesystem::path target = std::filesystem::absolute(FollowLinks(path));
  if (stat(target.parent_path().c_str(), &status) != 0) return std::nullopt;
  return Identity{status.st_dev, status.st_ino, S_IFREG, target.filename()};
}

mode_t PlainMode() {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

}  // namespace

void RequireDistinctFiles(const Options& options) {
  const bool pass_is_file = options.pass && options.pass->starts_with("file:");
  const std::pair<std::string, std::optional<Identity>> files[] = {
      {"--key", IdentityOf(options.key)},
      {"--pass", IdentityOf(pass_is_file ? options.pass->substr(5) : "")},
      {"--in", IdentityOf(options.in, STDIN_FILENO)},
      {"--out", IdentityOf(options.out, STDOUT_FILENO)},
      {"--lengths", IdentityOf(options.lengths, STDOUT_FILENO)}};
  for (size_t later = 2; later < std::size(files); ++later) {
    const auto& [name, identity] = files[later];
    // A terminal, a socket or /dev/null may well serve twice.
    if (!identity || identity->kind == S_IFCHR || identity->kind == S_IFSOCK) continue;
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (files[earlier].second != identity) continue;
      throw std::runtime_error(name + " and " + files[earlier].first +
                               " are the same file; nothing was written");
    }
  }
}

Sink::Output::Output(const std::string& path, bool is_secret) {
  const std::optional<Identity> identity = IdentityOf(path);
  if (path == "-") {
    outlet.emplace(STDOUT_FILENO, "standard output");
  } else if (NamesDescriptor(path) ||
             (identity && (identity->kind == S_IFIFO || identity->kind == S_IFCHR))) {
    outlet.emplace(path);
  } else {
    file.emplace(path, is_secret ? 0600 : PlainMode(),
                 Replacement::Manner{.nameless = true, .keeps_access = !is_secret});
  }
}

void Sink::Output::Write(std::span<const uint8_t> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  file ? file->Write(text) : outlet->Write(text);
}

Sink::Sink(const Options& options)
    : format_(options.format.value_or(Format::kRaw)), out_(options.out, !options.signs) {
  if (!options.lengths.empty()) lengths_.emplace(options.lengths, !options.signs);
}

void Sink::Append(Packet answer) {
  constexpr size_t kInAWrite = 1024;  // Their text stays in the cache.
  const size_t count = answer.header().count;
  const size_t room = answer.blocks().size() / count;
  WipedBytes text(format_ == Format::kRaw ? 0 : std::min(count, kInAWrite) * EncodedRoom(room));
  std::string lengths;
  for (size_t first = 0; first < count; first += kInAWrite) {
    uint8_t* const blocks = &answer.blocks()[first * room];
    uint8_t* const start = format_ == Format::kRaw ? blocks : text.data();
    uint8_t* end = start;
    for (size_t i = 0; i < std::min(kInAWrite, count - first); ++i) {
      const size_t length = answer.results()[first + i].length;
      end = Encode(format_, {blocks + i * room, length}, end);
      if (lengths_) lengths += std::to_string(length) + '\n';
    }
    out_.Write({start, end});
  }
  if (lengths_) lengths_->Write(BytesIn(lengths));
}

void Sink::Commit() {
  if (out_.file) out_.file->Prepare();
  if (lengths_) lengths_->Commit();
  out_.Commit();
}

}  // namespace gpussl::blocks
