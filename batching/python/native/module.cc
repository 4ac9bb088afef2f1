// gpussl._native: the batch API for the package's Python code, which alone may call it. The
// functions' contracts are in _native.pyi.
#include "batching/python/native/bytes.h"
#include "batching/python/native/job.h"

namespace gpussl::python {
namespace {

constexpr char kBellCapsule[] = "gpussl bell";
constexpr char kJobCapsule[] = "gpussl job";
constexpr char kMemoryCapsule[] = "gpussl memory";

// Enclose makes a capsule that calls kFree, without Python's lock, when its last holder lets go.
template <const char* kName, auto kFree, typename T>
Reference Enclose(T* inside) {
  const auto destroy = [](PyObject* capsule) {
    kFree(static_cast<T*>(PyCapsule_GetPointer(capsule, kName)));
  };
  PyObject* const capsule = PyCapsule_New(inside, kName, destroy);
  if (capsule == nullptr) kFree(inside);
  return Own(capsule);
}

void Close(gpussl_engine* engine) {
  Unlocked([&] { gpussl_close(engine); });
}

Reference Open(PyObject* arguments) {
  std::vector<const char*> settings;
  for (Py_ssize_t i = 0; i < PyTuple_Size(arguments); ++i) {
    if (PyArg_Parse(PyTuple_GetItem(arguments, i), "s", &settings.emplace_back()) == 0)
      throw Raised();
  }
  settings.push_back(nullptr);
  gpussl_engine* engine = nullptr;
  Unlocked([&] { Check(gpussl_open(settings.data(), &engine)); });
  return Enclose<kEngineCapsule, Close>(engine);
}

Reference StartDevices(PyObject* arguments) {
  PyObject* engine = nullptr;
  Parse(arguments, "O", &engine);
  Unlocked([inside = EngineIn(engine)] { Check(gpussl_start_devices(inside)); });
  return Share(Py_None);
}

Reference Stats(PyObject* arguments) {
  PyObject* engine = nullptr;
  Parse(arguments, "O", &engine);
  std::string text;
  for (size_t size = 4096; size >= text.size();) {
    text.resize(2 * size);
    Unlocked(
        [&, inside = EngineIn(engine)] { size = gpussl_stats(inside, text.data(), text.size()); });
  }
  return Own(PyBytes_FromString(text.c_str()));
}

Reference LoadKey(PyObject* arguments) {
  PyObject *engine = nullptr, *data = nullptr, *given = nullptr;
  int is_path = 0;
  Parse(arguments, "OOpO", &engine, &data, &is_path, &given);
  const char *path = nullptr, *passphrase = nullptr;
  if ((is_path != 0 && PyArg_Parse(data, "y", &path) == 0) ||
      (given != Py_None && PyArg_Parse(given, "y", &passphrase) == 0)) {
    throw Raised();
  }
  const View view(data);
  gpussl_engine* const inside = EngineIn(engine);
  uint32_t handle = 0;
  Unlocked([&, bytes = view.bytes()] {
    Check(is_path != 0 ? gpussl_key_load_file(inside, path, passphrase, &handle)
                       : gpussl_key_load(inside, bytes.data(), bytes.size(), passphrase, &handle));
  });
  gpussl_key_facts facts = {};
  Check(gpussl_key_describe(inside, handle, &facts));
  const Reference public_key =
      Own(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(facts.public_key),
                                    static_cast<Py_ssize_t>(facts.public_key_size)));
  return Own(Py_BuildValue("IsOIIIi", handle, facts.kind, public_key.get(), facts.signature_size,
                           facts.raw_size, facts.traits, facts.only_digest));
}

Reference ForgetKey(PyObject* arguments) {
  PyObject* engine = nullptr;
  uint32_t handle = 0;
  Parse(arguments, "OI", &engine, &handle);
  Unlocked([handle, inside = EngineIn(engine)] { Check(gpussl_key_forget(inside, handle)); });
  return Share(Py_None);
}

struct Memory {
  Reference engine;
  void* start = nullptr;
};

void Free(Memory* memory) {
  Unlocked([&, inside = EngineIn(memory->engine.get())] { gpussl_free(inside, memory->start); });
  delete memory;
}

Reference AllocateOnDevice(PyObject* arguments) {
  PyObject* engine = nullptr;
  size_t size = 0;
  Parse(arguments, "On", &engine, &size);
  gpussl_engine* const inside = EngineIn(engine);
  auto* const memory = new Memory{Share(engine)};
  const Reference capsule = Enclose<kMemoryCapsule, Free>(memory);
  Unlocked([&] { Check(gpussl_alloc(inside, GPUSSL_MEMORY_DEVICE, size, &memory->start)); });
  return Own(Py_BuildValue("OK", capsule.get(), memory->start));
}

Reference Copy(PyObject* arguments) {
  PyObject* engine = nullptr;
  void *to = nullptr, *from = nullptr;
  size_t size = 0;
  Parse(arguments, "OKKn", &engine, &to, &from, &size);
  Unlocked([&, inside = EngineIn(engine)] { Check(gpussl_copy(inside, to, from, size)); });
  return Share(Py_None);
}

Reference NewBytes(PyObject* arguments) {
  Py_ssize_t size = 0;
  Parse(arguments, "n", &size);
  return Own(PyBytes_FromStringAndSize(nullptr, size));
}

Reference AddressOf(PyObject* arguments) {
  PyObject* buffer = nullptr;
  Parse(arguments, "O", &buffer);
  return Own(PyLong_FromVoidPtr(const_cast<uint8_t*>(View(buffer).bytes().data())));
}

Reference IsBytes(PyObject* arguments) {
  PyObject* object = nullptr;
  Parse(arguments, "O", &object);
  return Share(HoldsBytes(object) ? Py_True : Py_False);
}

void Drop(Job* job) {
  Unlocked([&] { job->Wait(); });
  delete job;
}

Reference Submit(PyObject* arguments) {
  Job* const job = new Job(arguments);
  const Reference capsule = Enclose<kJobCapsule, Drop>(job);
  return Own(Py_BuildValue("On", capsule.get(), job->count()));
}

// A job shares its bell, which so outlasts the last ring.
using SharedBell = std::shared_ptr<Bell>;

void DropBell(SharedBell* bell) { delete bell; }

Reference NewBell(PyObject* /*arguments*/) try {
  const auto bell = std::make_shared<Bell>();
  const Reference capsule = Enclose<kBellCapsule, DropBell>(new SharedBell(bell));
  return Own(Py_BuildValue("Oi", capsule.get(), bell->fd()));
} catch (const std::system_error& error) {
  throw Failure(GPUSSL_NO_RESOURCES, error.what());
}

Reference RingWhenDone(PyObject* arguments) {
  PyObject *job = nullptr, *bell = nullptr;
  uint64_t token = 0;
  Parse(arguments, "OOK", &job, &bell, &token);
  Inside<Job>(job, kJobCapsule).RingWhenDone(Inside<SharedBell>(bell, kBellCapsule), token);
  return Share(Py_None);
}

Reference TakeTokens(PyObject* arguments) {
  PyObject* bell = nullptr;
  Parse(arguments, "O", &bell);
  Reference list = Own(PyList_New(0));
  for (const uint64_t token : Inside<SharedBell>(bell, kBellCapsule)->Take()) {
    const Reference number = Own(PyLong_FromUnsignedLongLong(token));
    if (PyList_Append(list.get(), number.get()) != 0) throw Raised();
  }
  return list;
}

Reference Wait(PyObject* arguments) {
  PyObject* job = nullptr;
  Parse(arguments, "O", &job);
  Unlocked([inside = &Inside<Job>(job, kJobCapsule)] { inside->Wait(); });
  return Share(Py_None);
}

Reference Finish(PyObject* arguments) {
  PyObject* job = nullptr;
  int skips_bad = 0;
  Parse(arguments, "Op", &job, &skips_bad);
  return Own(PyLong_FromSsize_t(Inside<Job>(job, kJobCapsule).Finish(skips_bad != 0)));
}

Reference Append(PyObject* arguments) {
  PyObject *job = nullptr, *list = nullptr;
  Parse(arguments, "OO", &job, &list);
  Inside<Job>(job, kJobCapsule).AppendTo(list);
  return Share(Py_None);
}

Reference Store(PyObject* arguments) {
  PyObject *job = nullptr, *rows = nullptr, *lengths = nullptr;
  Parse(arguments, "OOO", &job, &rows, &lengths);
  Inside<Job>(job, kJobCapsule).Store(rows, lengths);
  return Share(Py_None);
}

// The cause may quote a path, which need not be UTF-8.
void Raise(const Failure& failure) {
  PyObject* const errors = PyImport_ImportModule("gpussl._errors");
  if (errors == nullptr) return;
  const Reference result(
      PyObject_CallMethod(errors, "fail", "iyn", failure.status, failure.what(), failure.item));
  Py_DECREF(errors);
}

// Entry keeps C++'s exceptions from reaching the interpreter.
template <Reference (*kFunction)(PyObject*)>
constexpr PyMethodDef Entry(const char* name) {
  const auto guarded = [](PyObject* /*module*/, PyObject* arguments) -> PyObject* {
    try {
      return kFunction(arguments).release();
    } catch (const Raised&) {
      // It is set already.
    } catch (const Failure& failure) {
      Raise(failure);
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_SystemError, error.what());
    }
    return nullptr;
  };
  return {name, guarded, METH_VARARGS, nullptr};
}

PyMethodDef functions[] = {Entry<Open>("open"),
                           Entry<StartDevices>("start_devices"),
                           Entry<Stats>("stats"),
                           Entry<LoadKey>("load_key"),
                           Entry<ForgetKey>("forget_key"),
                           Entry<AllocateOnDevice>("allocate_on_device"),
                           Entry<Copy>("copy"),
                           Entry<NewBytes>("new_bytes"),
                           Entry<AddressOf>("address_of"),
                           Entry<IsBytes>("holds_bytes"),
                           Entry<Submit>("submit"),
                           Entry<NewBell>("new_bell"),
                           Entry<RingWhenDone>("ring_when_done"),
                           Entry<TakeTokens>("take_tokens"),
                           Entry<Wait>("wait"),
                           Entry<Finish>("finish"),
                           Entry<Append>("append"),
                           Entry<Store>("store"),
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gpussl._native", nullptr, -1, functions};

}  // namespace
}  // namespace gpussl::python

PyMODINIT_FUNC PyInit__native() {
  PyObject* const module = PyModule_Create(&gpussl::python::definition);
  if (module == nullptr || PyModule_AddStringConstant(module, "version", GPUSSL_VERSION) == 0) {
    return module;
  }
  Py_DECREF(module);
  return nullptr;
}
