// Tells whether a key's file has changed, without reading it.
#pragma once

#include <sys/stat.h>

#include "batching/common/system/clock.h"

namespace gpussl {

// An edit, a new file and a new owner or mode all change a FileStamp.
struct FileStamp {
  static FileStamp Of(const struct stat& status) {
    return {status.st_dev,
            status.st_ino,
            status.st_size,
            status.st_uid,
            status.st_gid,
            status.st_mode,
            1s * status.st_ctim.tv_sec + Duration(status.st_ctim.tv_nsec)};
  }
  bool operator==(const FileStamp&) const = default;

  // A file system's clock is coarse, so a file that has just changed may change again unmarked.
  // `now` is by CLOCK_REALTIME, from before the file was read.
  [[nodiscard]] bool IsSettledAt(Duration now) const {
    return std::chrono::abs(now - changed) > 2s;
  }

  dev_t device;
  ino_t inode;
  off_t size;
  uid_t owner;
  gid_t group;
  mode_t mode;
  Duration changed;
};

}  // namespace gpussl
