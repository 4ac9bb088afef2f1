// A descriptor that gpussl keeps open in somebody else's program.
#pragma once

#include <cstdint>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// A program may close every descriptor and give the numbers to files of its own. A HeldDescriptor
// then holds nothing, and closes nothing.
class HeldDescriptor {
 public:
  HeldDescriptor() = default;
  HeldDescriptor(const HeldDescriptor&) = delete;
  HeldDescriptor& operator=(const HeldDescriptor&) = delete;
  ~HeldDescriptor() { Close(); }

  void Hold(Descriptor file);
  // get returns -1 unless the number still leads to our file. It costs a system call.
  [[nodiscard]] int get() const;
  // number does not check.
  [[nodiscard]] int number() const { return fd_; }
  // Close is safe right after a fork.
  void Close();

 private:
  int fd_ = -1;
  uint32_t serial_ = 0;
};

}  // namespace gpussl
