// Cooperative threads of execution on one operating-system thread.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace gpussl {

// Fibers runs one function on many stacks. It switches only when asked, and makes no system call
// to do so: an RSA operation takes millions of switches.
class Fibers {
 public:
  explicit Fibers(int capacity);
  Fibers(const Fibers&) = delete;
  Fibers& operator=(const Fibers&) = delete;
  ~Fibers();

  // Run calls body(i) on fiber i for each i below `count`, starting with fiber 0. A fiber that
  // ends passes to the next, and Run returns when the last one ends. `body` must not throw.
  void Run(int count, const std::function<void(int)>& body);

  // Switch suspends fiber `from`, which is the caller, and resumes fiber `to`.
  void Switch(int from, int to);

 private:
  struct Context {
    void* registers[5];  // As __builtin_setjmp lays them out.
  };

  void Create(int index);
  [[noreturn]] static void Main();

  const int capacity_;  // Also the index of Run's caller in `contexts_`.
  std::vector<Context> contexts_;
  std::byte* stacks_;
  const std::function<void(int)>* body_ = nullptr;
  int count_ = 0;
};

}  // namespace gpussl
