// Outputs that are written where they are, and not replaced: descriptors, pipes and devices. What
// fails here throws std::system_error.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "batching/common/system/descriptor.h"

namespace gpussl {

// NamesDescriptor is true of /dev/stdout, /dev/fd/3, /proc/1/fd/1 and links to them.
[[nodiscard]] bool NamesDescriptor(const std::string& path);

// An Outlet that ends without Commit takes back what it added to the end of a file, unless someone
// else has written there too.
class Outlet {
 public:
  // `fd` is one that the process inherited. It keeps its position and its flags.
  Outlet(int fd, std::string name);
  // `path` names a descriptor, a pipe or a device. Another process's descriptor is appended to.
  explicit Outlet(const std::string& path);
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet();

  [[nodiscard]] int fd() const { return file_.get(); }
  void Write(std::string_view bytes);
  void Commit() { start_.reset(); }

 private:
  void Adopt(Descriptor file);

  const std::string name_;
  Descriptor file_;
  std::optional<off_t> start_;  // Where a regular file ended, if the writing begins there.
  off_t written_ = 0;
};

// WriteAll waits for room if it must. `name` is for the message. It adds to `written` as it goes.
void WriteAll(int fd, std::string_view bytes, const std::string& name, off_t* written = nullptr);

}  // namespace gpussl
