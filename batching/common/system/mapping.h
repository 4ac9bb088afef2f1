// Memory that a scheduler shares with its callers, in one process or across several.
#pragma once

#include <cstddef>
#include <utility>

#include "batching/common/system/descriptor.h"
#include "batching/common/system/futex.h"

namespace gpussl {

enum class Access : uint8_t { kRead, kReadWrite };

// Pages start as zeros, stay out of core dumps, and do not exist in a forked child.
class Pages {
 public:
  // Makes new pages. With kOtherProcesses, file() lets others map them with `for_others` at most,
  // and nobody can resize them.
  Pages(size_t size, Sharing sharing, Access for_others);
  // Maps pages that another process made.
  Pages(size_t size, const Descriptor& file, Access access);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Sharing sharing() const { return sharing_; }
  [[nodiscard]] const Descriptor& file() const { return file_; }
  Descriptor TakeFile() { return std::move(file_); }

 private:
  void Map(int fd, Access access);

  const size_t size_;
  const Sharing sharing_;
  Descriptor file_;
  void* data_ = nullptr;
};

// A Mapping holds a T for which zeros are the initial state.
template <typename T>
class Mapping : public Pages {
 public:
  Mapping(Sharing sharing, Access for_others) : Pages(sizeof(T), sharing, for_others) {}
  Mapping(const Descriptor& file, Access access) : Pages(sizeof(T), file, access) {}

  T& operator*() const { return *static_cast<T*>(data()); }
  T* operator->() const { return static_cast<T*>(data()); }
};

}  // namespace gpussl
