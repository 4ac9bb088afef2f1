// One payload of the batch API, made from a run of a Python caller's items.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "batching/python/native/bell.h"
#include "batching/python/native/objects.h"
#include "cuda/base/wiped.h"

namespace gpussl::python {

// A Column has a value for each item: it is a list of buffers, or rows of one width in memory of
// any kind. Python gives rows as a _items.Rows.
class Column {
 public:
  // The column starts at item `first`. None has empty values. `what` names a value in messages.
  Column(PyObject* object, size_t first, const char* what);

  [[nodiscard]] bool is_list() const { return list_ != nullptr; }
  [[nodiscard]] bool is_on_device() const { return is_on_device_ != 0; }
  [[nodiscard]] uint8_t* rows() const { return rows_; }
  [[nodiscard]] size_t width() const { return width_; }
  [[nodiscard]] size_t stride() const { return stride_; }
  // At needs Python's lock for a list. What it returns lasts until the next call.
  [[nodiscard]] std::span<const uint8_t> At(size_t i);

 private:
  const size_t first_;
  const char* const what_;
  PyObject* list_ = nullptr;
  std::optional<View> view_;
  uint8_t* rows_ = nullptr;
  size_t width_ = 0, stride_ = 0;
  int is_on_device_ = 0;
};

// Scratch is not cleared, so that the engine's threads, and not Python's, take its page faults.
class Scratch {
 public:
  Scratch(size_t size, bool is_secret)
      : bytes_(std::make_unique_for_overwrite<uint8_t[]>(size)), to_wipe_(is_secret ? size : 0) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { Wipe(data(), to_wipe_); }

  [[nodiscard]] uint8_t* data() const { return bytes_.get(); }

 private:
  const std::unique_ptr<uint8_t[]> bytes_;
  const size_t to_wipe_;
};

// A Job keeps all that its payload points to, and waits for the engine before it lets go. So no
// exception in Python, however it is timed, frees memory that is in use. _native.pyi has the
// methods' contracts.
class Job {
 public:
  explicit Job(PyObject* arguments);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { Wait(); }

  [[nodiscard]] size_t count() const { return messages_.size(); }
  void RingWhenDone(std::shared_ptr<Bell> bell, uint64_t token);
  // Wait needs no lock of Python's.
  void Wait();
  Py_ssize_t Finish(bool skips_bad);
  void AppendTo(PyObject* list) const;
  void Store(PyObject* rows, PyObject* lengths);

 private:
  using Descriptors = std::vector<gpussl_message>;

  void Describe(Column& inputs, Column& keys, Column& ivs, size_t count, gpussl_message message);
  void Repeat(size_t count);
  void Fill(Column& inputs, Column& keys);
  [[noreturn]] void Fail(size_t i, gpussl_status status, const std::string& cause) const;

  const Reference arguments_;
  gpussl_engine* engine_ = nullptr;
  size_t first_ = 0;
  std::shared_ptr<const Descriptors> descriptors_;  // Jobs may share them.
  std::span<const gpussl_message> messages_;
  std::unique_ptr<gpussl_result[]> results_;
  std::optional<Scratch> input_, keys_, output_;  // Where the caller's memory does not serve.
  gpussl_payload payload_ = {};
  gpussl_job* job_ = nullptr;
  std::shared_ptr<Bell> bell_;
  uint64_t token_ = 0;
  bool has_failure_ = false;
  std::array<char, 512> failure_ = {};  // Why the first message that failed did.
};

}  // namespace gpussl::python
