#include "batching/keys/claims.h"

#include <fcntl.h>
#include <openssl/sha.h>

#include <cstring>

namespace gpussl {
namespace {

// Daemons and commands of different releases share this layout. Names have the bytes below 2^62,
// and sockets some of those above. Two names among 10,000 share a range in one folder of 22,000.
constexpr int kNameBits = 40;
constexpr int kEditionBits = 22;
static_assert(sizeof(off_t) == 8);

struct Range {
  off_t start, end;
};

constexpr Range kSockets = {off_t{1} << 62, (off_t{1} << 62) + (off_t{1} << kNameBits)};

std::array<uint8_t, 32> Sha256(const void* bytes, size_t size) {
  std::array<uint8_t, 32> digest = {};
  Wiped<SHA256_CTX> hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, bytes, size);
  SHA256_Final(digest.data(), &hash);
  return digest;
}

off_t LeadingBits(const std::array<uint8_t, 32>& digest, int bits) {
  uint64_t word = 0;
  for (size_t i = 0; i < sizeof(word); ++i) word = word << 8 | digest[i];
  return static_cast<off_t>(word >> (64 - bits));
}

off_t NumberOf(std::string_view text) {
  return LeadingBits(Sha256(text.data(), text.size()), kNameBits);
}

Range OneByte(off_t at) { return {at, at + 1}; }

Range HiddenByte(std::string_view name) { return OneByte(NumberOf(name) << kEditionBits); }

Range EveryEdition(std::string_view name) {
  const Range hidden = HiddenByte(name);
  return {hidden.end, hidden.start + (off_t{1} << kEditionBits)};
}

// Either range may be empty.
std::array<Range, 2> OtherEditions(std::string_view name, const std::optional<Edition>& edition) {
  const Range all = EveryEdition(name);
  if (!edition) return {all, Range{all.end, all.end}};
  const off_t at = all.start + LeadingBits(edition->digest, kEditionBits) % (all.end - all.start);
  return {Range{all.start, at}, Range{at + 1, all.end}};
}

struct flock LockOn(Range range, short type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = range.start,
          .l_len = range.end - range.start};
}

// A failure to unlock leaves a claim, so that a command fails where it might have succeeded.
bool Set(ClaimedFolder folder, Range range, short type) {
  const struct flock lock = LockOn(range, type);
  return range.start == range.end || fcntl(folder.fd, F_OFD_SETLK, &lock) == 0;
}

bool IsLocked(ClaimedFolder folder, Range range) {
  if (range.start == range.end) return false;
  struct flock lock = LockOn(range, F_WRLCK);
  if (fcntl(folder.fd, F_OFD_GETLK, &lock) != 0) {
    ThrowErrno("cannot see the locks on " + std::string(folder.path));
  }
  return lock.l_type != F_UNLCK;
}

}  // namespace

Edition Edition::Of(std::span<const uint8_t> file) { return {Sha256(file.data(), file.size())}; }

void ClaimEveryEdition(ClaimedFolder folder, std::string_view name) {
  // Where the kernel has no such locks, a command finds that out too, and confirms nothing.
  if (!Set(folder, EveryEdition(name), F_RDLCK) && errno != EINVAL) {
    ThrowErrno("cannot lock " + std::string(folder.path));
  }
}

void KeepClaim(ClaimedFolder folder, std::string_view name, const std::optional<Edition>& kept) {
  for (const Range range : OtherEditions(name, kept)) Set(folder, range, F_UNLCK);
}

void ClaimHidden(ClaimedFolder folder, std::string_view name, bool is_hidden) {
  Set(folder, HiddenByte(name), is_hidden ? F_RDLCK : F_UNLCK);
}

void ClaimFolder(ClaimedFolder folder, std::string_view socket) {
  Set(folder, OneByte(kSockets.start + NumberOf(socket)), F_RDLCK);
}

bool IsOtherEditionClaimed(ClaimedFolder folder, std::string_view name,
                           const std::optional<Edition>& current) {
  const auto [below, above] = OtherEditions(name, current);
  return IsLocked(folder, below) || IsLocked(folder, above);
}

bool IsClaimedAsHidden(ClaimedFolder folder, std::string_view name) {
  return IsLocked(folder, HiddenByte(name));
}

bool IsFolderClaimed(ClaimedFolder folder, std::optional<std::string_view> socket) {
  return IsLocked(folder, socket ? OneByte(kSockets.start + NumberOf(*socket)) : kSockets);
}

}  // namespace gpussl
