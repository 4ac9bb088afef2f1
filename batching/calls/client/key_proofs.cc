#include "batching/calls/client/key_proofs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <string>

#include "batching/common/system/text.h"
#include "batching/keys/stored_key.h"

namespace gpussl {
namespace {

constexpr size_t kMostProofs = 4;

// A credential and a Kubernetes Secret are root's, and the daemon reads them through a group.
bool IsTheDaemons(const struct stat& file, uid_t daemon) {
  const bool is_lent = file.st_uid == 0 && (file.st_mode & S_IRGRP) != 0;
  return S_ISREG(file.st_mode) && (daemon == 0 || file.st_uid == daemon || is_lent);
}

Descriptor OpenProof(const std::string& path, uid_t daemon) {
  // Opening a device may do something, so the file is looked at before as well as after.
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !IsTheDaemons(status, daemon)) return {};
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file || fstat(file.get(), &status) != 0 || !IsTheDaemons(status, daemon)) return {};

  constexpr size_t kByteOrderMark = 3;
  std::array<char, kByteOrderMark + kHeldKeyHeading.size()> start = {};
  if (pread(file.get(), start.data(), start.size(), 0) != std::ssize(start)) return {};
  const bool is_key =
      WithoutByteOrderMark({start.data(), start.size()}).starts_with(kHeldKeyHeading);
  return is_key ? std::move(file) : Descriptor();
}

}  // namespace

std::vector<Descriptor> OpenProofs(std::string_view paths, uid_t daemon) {
  std::vector<Descriptor> proofs;
  ForEachPart(paths, '\0', [&](std::string_view path) {
    if (!path.starts_with('/') || proofs.size() == kMostProofs) return;
    if (Descriptor file = OpenProof(std::string(path), daemon)) proofs.push_back(std::move(file));
  });
  return proofs;
}

}  // namespace gpussl
