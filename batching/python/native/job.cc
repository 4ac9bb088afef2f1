#include "batching/python/native/job.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "batching/python/native/bytes.h"

namespace gpussl::python {
namespace {

// A job ends once it has this many bytes that it must copy.
constexpr size_t kMostCopied = 32 << 20;

bool IsHmac(const gpussl_message& message) {
  return message.operation == GPUSSL_HMAC_SHA1 || message.operation == GPUSSL_HMAC_SHA256;
}

bool HasPrivateKey(const gpussl_message& message) { return message.private_key != 0; }

bool Signs(const gpussl_message& message) {
  return message.operation == GPUSSL_SIGN || message.operation == GPUSSL_SIGN_MESSAGE;
}

}  // namespace

Column::Column(PyObject* object, size_t first, const char* what) : first_(first), what_(what) {
  if (PyList_Check(object) != 0) {
    list_ = object;
  } else if (object != Py_None) {
    PyObject* owner = nullptr;
    Parse(object, "OKnnp", &owner, &rows_, &width_, &stride_, &is_on_device_);
    rows_ += first * stride_;
  }
}

std::span<const uint8_t> Column::At(size_t i) {
  if (list_ == nullptr) return {rows_ + i * stride_, width_};
  const auto index = static_cast<Py_ssize_t>(first_ + i);
  PyObject* const value = PyList_GetItem(list_, index);
  if (value == nullptr) throw Raised();
  if (PyBytes_Check(value) != 0) {
    char* bytes = nullptr;
    Py_ssize_t size = 0;
    PyBytes_AsStringAndSize(value, &bytes, &size);
    return {reinterpret_cast<uint8_t*>(bytes), static_cast<size_t>(size)};
  }
  try {
    if (!HoldsBytes(value)) throw Raised();
    return view_.emplace(value).bytes();
  } catch (const Raised&) {
    PyErr_Clear();
    const Reference type = Own(PyType_GetName(Py_TYPE(value)));
    PyErr_Format(PyExc_TypeError, "item %zd: the %s must be contiguous bytes, not %U", index, what_,
                 type.get());
    throw;
  }
}

Job::Job(PyObject* arguments) : arguments_(Share(arguments)) {
  PyObject *engine = nullptr, *given[4] = {};
  gpussl_message message = {};
  size_t count = 0;
  Parse(arguments, "O(bbbIHHH)nnOOOO", &engine, &message.operation, &message.padding,
        &message.digest, &message.private_key, &message.salt_length, &message.tls_version,
        &message.encoding, &first_, &count, &given[0], &given[1], &given[2], &given[3]);
  engine_ = EngineIn(engine);
  Column inputs(given[0], first_, "input"), keys(given[1], first_, "key"),
      ivs(given[2], first_, "IV");
  const Column outputs(given[3], first_, "output");
  const auto describe = [&] {
    const bool are_alike = HasPrivateKey(message) && !inputs.is_list();
    Describe(inputs, keys, ivs, are_alike ? 1 : count, message);
    if (are_alike) Repeat(count);
    Fill(inputs, keys);
  };
  if (inputs.is_list() || keys.is_list() || ivs.is_list()) {
    describe();
  } else {
    Unlocked(describe);
  }

  Unlocked([&] {
    results_ = std::make_unique_for_overwrite<gpussl_result[]>(messages_.size());
    payload_.output = outputs.rows();
    if (given[3] == Py_None) {
      payload_.output = output_.emplace(payload_.output_size, /*is_secret=*/!Signs(message)).data();
    } else {
      payload_.output_size = messages_.size() * outputs.width();
    }
    payload_.messages = messages_.data();
    payload_.results = results_.get();
    payload_.count = messages_.size();
    Check(gpussl_submit(engine_, &payload_, &job_, nullptr));
  });
}

// Describe makes the descriptors, with each buffer's values back to back, and sums their sizes.
void Job::Describe(Column& inputs, Column& keys, Column& ivs, size_t count,
                   gpussl_message message) {
  uint32_t& key_offset = IsHmac(message) ? message.mac_key_offset : message.key_offset;
  uint32_t& key_length = IsHmac(message) ? message.mac_key_length : message.key_length;
  const bool shares_key = !keys.is_list() && keys.stride() == 0;
  uint64_t room = 0;
  Descriptors made;
  made.reserve(count);
  for (size_t i = 0; i < count && payload_.keys_size <= kMostCopied; ++i) {
    const size_t input_size = inputs.At(i).size(), key_size = keys.At(i).size();
    if (key_size > kMostCopied) Fail(i, GPUSSL_BAD_INPUT, "the key is longer than 32 MiB");
    const bool is_like_last =
        i != 0 && input_size == message.input_length && key_size == key_length;
    message.input_length = input_size;
    key_length = key_size;
    if (!is_like_last && gpussl_output_size(engine_, &message, &room) != GPUSSL_OK) {
      const std::string why = gpussl_last_error();  // It starts by naming descriptor 0.
      Fail(i, GPUSSL_BAD_INPUT,
           why.substr(why.find(": ") + 2) + " (the input has " + std::to_string(input_size) +
               " bytes" +
               (HasPrivateKey(message) ? ")" : ", and the key " + std::to_string(key_size) + ")"));
    }
    if (!HasPrivateKey(message) && !IsHmac(message)) {
      const std::span<const uint8_t> iv = ivs.At(i);
      if (iv.size() != sizeof(message.iv)) {
        Fail(i, GPUSSL_BAD_INPUT, "the IV has " + std::to_string(iv.size()) + " bytes, not 16");
      }
      std::ranges::copy(iv, message.iv);
    }
    key_offset = shares_key ? 0 : payload_.keys_size;
    payload_.keys_size = key_offset + key_size;
    message.input_offset = std::exchange(payload_.input_size, payload_.input_size + input_size);
    message.output_offset = std::exchange(payload_.output_size, payload_.output_size + room);
    made.push_back(message);
    if (inputs.is_list() && payload_.input_size >= kMostCopied) break;
  }
  descriptors_ = std::make_shared<Descriptors>(std::move(made));
  messages_ = *descriptors_;
}

// Repeat makes `count` descriptors of the one that there is. Those of a long call's jobs are all
// the same, and writing them anew would take this thread longer than a GPU takes to sign.
void Job::Repeat(size_t count) {
  thread_local std::weak_ptr<const Descriptors> last;
  const gpussl_message first = messages_[0];
  const size_t room = payload_.output_size;
  std::shared_ptr<const Descriptors> shared = last.lock();
  if (!shared || shared->size() < count ||
      std::memcmp(shared->data(), &first, sizeof(first)) != 0 ||
      shared->back().output_offset != (shared->size() - 1) * room) {
    Descriptors made;
    made.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      gpussl_message& message = made.emplace_back(first);
      message.input_offset = i * first.input_length;
      message.output_offset = i * room;
    }
    last = shared = std::make_shared<const Descriptors>(std::move(made));
  }
  descriptors_ = std::move(shared);
  messages_ = std::span(*descriptors_).first(count);
  payload_.input_size *= count;
  payload_.output_size *= count;
}

// Fill points the payload at rows, and at a copy of what is in lists.
void Job::Fill(Column& inputs, Column& keys) {
  const auto gather = [this](Column& column, std::optional<Scratch>& copy, size_t size) {
    if (!column.is_list()) return column.rows();
    std::span<uint8_t> left(copy.emplace(size, /*is_secret=*/true).data(), size);
    for (size_t i = 0; i < count(); ++i) {
      const std::span<const uint8_t> value = column.At(i);
      if (value.size() > left.size() || (i + 1 == count() && value.size() != left.size())) {
        Fail(i, GPUSSL_BAD_INPUT, "the items up to this one changed during the call");
      }
      std::ranges::copy(value, left.begin());
      left = left.subspan(value.size());
    }
    return copy->data();
  };
  payload_.input = gather(inputs, input_, payload_.input_size);
  payload_.keys = gather(keys, keys_, payload_.keys_size);
  // The engine would fetch a private key's inputs from a GPU one at a time.
  if (HasPrivateKey(messages_[0]) && inputs.is_on_device()) {
    payload_.input = input_.emplace(payload_.input_size, /*is_secret=*/false).data();
    Check(gpussl_copy(engine_, input_->data(), inputs.rows(), payload_.input_size));
  }
}

void Job::Fail(size_t i, gpussl_status status, const std::string& cause) const {
  throw Failure(status, cause, static_cast<Py_ssize_t>(first_ + i));
}

void Job::RingWhenDone(std::shared_ptr<Bell> bell, uint64_t token) {
  bell->Expect();
  bell_ = std::move(bell);
  token_ = token;
  const auto ring = [](void* context) {
    const Job& job = *static_cast<Job*>(context);
    job.bell_->Ring(job.token_);
  };
  Check(gpussl_job_notify(job_, ring, this));
}

void Job::Wait() {
  // Each result has its status.
  if (job_ != nullptr && gpussl_wait(std::exchange(job_, nullptr)) != GPUSSL_OK) {
    has_failure_ = true;
    const std::string_view error = gpussl_last_error();  // It starts by naming the message.
    error.substr(error.find(": ") + 2).copy(failure_.data(), failure_.size() - 1);
  }
  bell_.reset();
}

Py_ssize_t Job::Finish(bool skips_bad) {
  Unlocked([this] { Wait(); });
  for (size_t i = 0; has_failure_ && i < count(); ++i) {
    const gpussl_status status = results_[i].status;
    const bool is_bad = status == GPUSSL_BAD_PADDING || status == GPUSSL_BAD_INPUT;
    if (status == GPUSSL_OK || (is_bad && skips_bad)) continue;
    // These are no fault of the item's.
    if (status == GPUSSL_DAEMON_ERROR || status == GPUSSL_BAD_KEY)
      throw Failure(status, failure_.data());
    Fail(i, status, gpussl_status_text(status));
  }
  return static_cast<Py_ssize_t>(results_[0].length);
}

void Job::AppendTo(PyObject* list) const {
  const auto* const output = reinterpret_cast<const char*>(output_.value().data());
  for (size_t i = 0; i < count(); ++i) {
    const auto length = static_cast<Py_ssize_t>(results_[i].length);
    const Reference item =
        results_[i].status != GPUSSL_OK
            ? Share(Py_None)
            : Own(PyBytes_FromStringAndSize(output + messages_[i].output_offset, length));
    if (PyList_Append(list, item.get()) != 0) throw Raised();
  }
}

void Job::Store(PyObject* rows, PyObject* lengths) {
  const Column to(rows, first_, "output"), sizes(lengths, first_, "length");
  Unlocked([&] {
    uint8_t* const output = output_ ? output_->data() : nullptr;
    for (size_t i = 0; i < count(); ++i) {
      const uint64_t length = results_[i].length;
      if (sizes.rows() != nullptr) {
        const int64_t size = results_[i].status == GPUSSL_OK ? static_cast<int64_t>(length) : -1;
        std::memcpy(sizes.rows() + i * sizeof(size), &size, sizeof(size));
      } else if (length != to.width()) {
        Fail(i, GPUSSL_BAD_INPUT,
             "its output has " + std::to_string(length) + " bytes and that of item 0 has " +
                 std::to_string(to.width()) + "; give lengths=, or the items as a list");
      }
      if (output == nullptr) continue;  // The engine has written the caller's rows.
      uint8_t* const row = output + i * to.width();
      std::memmove(row, output + messages_[i].output_offset, length);
      std::fill(row + length, row + to.width(), 0);
    }
    if (output != nullptr) Check(gpussl_copy(engine_, to.rows(), output, count() * to.width()));
  });
}

}  // namespace gpussl::python
