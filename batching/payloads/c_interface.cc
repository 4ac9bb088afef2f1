// The functions of gpussl.h. No exception gets past them, none of them is a cancellation point, and
// they leave errno as it was.
#include <gpussl/gpussl.h>

#include <cstdio>

#include "batching/common/system/guest.h"
#include "batching/keys/key_file.h"
#include "batching/payloads/engine.h"
#include "batching/payloads/refusal.h"
#include "batching/payloads/validation.h"

// NOLINTNEXTLINE(readability-identifier-naming): the header names it.
struct gpussl_job {
  std::shared_ptr<gpussl::payloads::Completion> completion;
  std::span<const gpussl_result> results;
  pid_t process = getpid();
};

namespace {

using gpussl::payloads::EngineKey;
using gpussl::payloads::Refusal;

static_assert(sizeof(gpussl_message) == 80 && sizeof(gpussl_result) == 16, "these are the ABI");

thread_local char last_error[512];

gpussl_status Fail(gpussl_status status, const char* why) {
  std::snprintf(last_error, sizeof(last_error), "%s", why);
  return status;
}

gpussl_status Guard(const auto& body, size_t* refused = nullptr) noexcept {
  const gpussl::Guest guest;
  try {
    body();
    return GPUSSL_OK;
  } catch (const Refusal& refusal) {
    if (refused != nullptr && refusal.status == GPUSSL_BAD_DESCRIPTOR) *refused = refusal.index;
    return Fail(refusal.status, refusal.what());
  } catch (const gpussl::KeyError& error) {
    return Fail(GPUSSL_BAD_ARGUMENT, error.what());
  } catch (const gpussl::DeviceError& error) {
    return Fail(GPUSSL_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return Fail(GPUSSL_NO_RESOURCES, "out of memory");
  } catch (const std::exception& error) {
    return Fail(GPUSSL_NO_RESOURCES, error.what());
  }
}

template <typename T>
T& Given(T* pointer, const char* name) {
  if (pointer == nullptr) throw Refusal(std::string(name) + " is null");
  return *pointer;
}

gpussl_engine& Usable(gpussl_engine* engine) {
  if (!Given(engine, "engine").is_in_its_process()) {
    throw Refusal("an engine does not survive fork: open another in the child");
  }
  return *engine;
}

gpussl_job& Usable(gpussl_job* job) {
  if (Given(job, "job").process != getpid()) throw Refusal("a job does not survive fork");
  return *job;
}

using KeyPtr = std::shared_ptr<EngineKey>;

enum class Kinds : uint8_t { kAny, kRsaAlone };

gpussl_status AddKey(gpussl_engine* engine, Kinds kinds, uint32_t* handle, const auto& make_key) {
  return Guard([&] {
    Given(handle, "handle") = 0;
    Usable(engine);
    KeyPtr key = make_key();
    if (kinds == Kinds::kRsaAlone && key->scheme().algorithm != gpussl::kRsa) {
      throw Refusal("the key is not an RSA key; gpussl_key_load and its like take any kind");
    }
    *handle = engine->AddKey(std::move(key));
  });
}

gpussl_status Import(gpussl_engine* engine, Kinds kinds, EVP_PKEY* key, uint32_t* handle) {
  return AddKey(engine, kinds, handle, [&] {
    if (EVP_PKEY_up_ref(&Given(key, "key")) != 1) throw std::bad_alloc();
    return std::make_shared<EngineKey>(gpussl::PkeyPtr(key), "the key");
  });
}

gpussl_status Load(gpussl_engine* engine, Kinds kinds, const void* bytes, size_t size,
                   const char* passphrase, uint32_t* handle) {
  return AddKey(engine, kinds, handle, [&] {
    return std::make_shared<EngineKey>(gpussl::DecodeKeyOrReference(bytes, size, passphrase),
                                       "the key");
  });
}

gpussl_status LoadFile(gpussl_engine* engine, Kinds kinds, const char* path, const char* passphrase,
                       uint32_t* handle) {
  return AddKey(engine, kinds, handle, [&] {
    const gpussl::KeyOrReference key = gpussl::LoadKeyOrReference(&Given(path, "path"), passphrase);
    return std::make_shared<EngineKey>(key, path);
  });
}

}  // namespace

const char* gpussl_last_error() { return last_error; }

const char* gpussl_status_text(gpussl_status status) {
  constexpr const char* kTexts[] = {"success",
                                    "an argument is wrong",
                                    "a descriptor is wrong",
                                    "out of memory, threads or descriptors",
                                    "the GPU failed",
                                    "bad padding",
                                    "bad record",
                                    "the input does not fit the RSA key",
                                    "the key is damaged: its numbers do not fit each other",
                                    "the daemon that holds the key did not do it"};
  return static_cast<size_t>(status) < std::size(kTexts) ? kTexts[status] : "unknown status";
}

gpussl_status gpussl_open(const char* const* settings, gpussl_engine** engine) {
  return Guard([&] {
    Given(engine, "engine") = nullptr;
    *engine = new gpussl_engine(gpussl::payloads::ReadOptions(settings));
  });
}

gpussl_status gpussl_start_devices(gpussl_engine* engine) {
  return Guard([&] { Usable(engine).StartDevices(); });
}

void gpussl_close(gpussl_engine* engine) {
  Guard([&] {
    if (engine != nullptr && engine->is_in_its_process() && engine->Close()) delete engine;
  });
}

gpussl_status gpussl_alloc(gpussl_engine* engine, gpussl_memory kind, size_t size, void** buffer) {
  using gpussl::bulk::Memory;
  return Guard([&] {
    Given(buffer, "buffer") = nullptr;
    if (kind != GPUSSL_MEMORY_PINNED && kind != GPUSSL_MEMORY_DEVICE) {
      throw Refusal("the kind of memory is unknown");
    }
    *buffer = Usable(engine).Allocate(
        kind == GPUSSL_MEMORY_PINNED ? Memory::kPinned : Memory::kDevice, size);
  });
}

gpussl_status gpussl_free(gpussl_engine* engine, void* buffer) {
  return Guard([&] {
    if (buffer != nullptr) Usable(engine).Free(buffer);
  });
}

gpussl_status gpussl_copy(gpussl_engine* engine, void* to, const void* from, size_t size) {
  return Guard([&] {
    if (size != 0 && (to == nullptr || from == nullptr)) throw Refusal("to or from is null");
    Usable(engine).Copy(to, from, size);
  });
}

gpussl_status gpussl_key_import(gpussl_engine* engine, EVP_PKEY* key, uint32_t* handle) {
  return Import(engine, Kinds::kAny, key, handle);
}

gpussl_status gpussl_key_load(gpussl_engine* engine, const void* bytes, size_t size,
                              const char* passphrase, uint32_t* handle) {
  return Load(engine, Kinds::kAny, bytes, size, passphrase, handle);
}

gpussl_status gpussl_key_load_file(gpussl_engine* engine, const char* path, const char* passphrase,
                                   uint32_t* handle) {
  return LoadFile(engine, Kinds::kAny, path, passphrase, handle);
}

gpussl_status gpussl_key_describe(gpussl_engine* engine, uint32_t handle, gpussl_key_facts* facts) {
  return Guard([&] { Given(facts, "facts") = Usable(engine).keys().At(handle)->Facts(); });
}

gpussl_status gpussl_key_forget(gpussl_engine* engine, uint32_t handle) {
  return Guard([&] { Usable(engine).keys().Forget(handle); });
}

gpussl_status gpussl_rsa_import(gpussl_engine* engine, EVP_PKEY* key, uint32_t* handle) {
  return Import(engine, Kinds::kRsaAlone, key, handle);
}

gpussl_status gpussl_rsa_load(gpussl_engine* engine, const void* bytes, size_t size,
                              const char* passphrase, uint32_t* handle) {
  return Load(engine, Kinds::kRsaAlone, bytes, size, passphrase, handle);
}

gpussl_status gpussl_rsa_load_file(gpussl_engine* engine, const char* path, const char* passphrase,
                                   uint32_t* handle) {
  return LoadFile(engine, Kinds::kRsaAlone, path, passphrase, handle);
}

gpussl_status gpussl_rsa_forget(gpussl_engine* engine, uint32_t handle) {
  return gpussl_key_forget(engine, handle);
}

gpussl_status gpussl_output_size(gpussl_engine* engine, const gpussl_message* message,
                                 uint64_t* size) {
  return Guard([&] {
    Given(size, "size") =
        gpussl::payloads::CheckAlone(Given(message, "message"), Given(engine, "engine").keys());
  });
}

gpussl_status gpussl_submit(gpussl_engine* engine, const gpussl_payload* payload, gpussl_job** job,
                            size_t* refused) {
  const auto submit = [&] {
    Given(job, "job") = nullptr;
    auto made = std::make_unique<gpussl_job>();
    made->completion = Usable(engine).Submit(Given(payload, "payload"));
    made->results = {payload->results, payload->count};
    *job = made.release();
  };
  return Guard(submit, refused);
}

int gpussl_job_fd(gpussl_job* job) {
  int fd = -1;
  Guard([&] { fd = Usable(job).completion->fd(); });
  return fd;
}

gpussl_status gpussl_job_notify(gpussl_job* job, void (*done)(void*), void* context) {
  return Guard([&] { Usable(job).completion->Notify(&Given(done, "done"), context); });
}

gpussl_status gpussl_wait(gpussl_job* job) {
  gpussl_status first = GPUSSL_OK;
  const gpussl_status status = Guard([&] {
    Usable(job).completion->Wait();
    const std::unique_ptr<gpussl_job> done(job);
    for (size_t i = 0; i < done->results.size(); ++i) {
      first = done->results[i].status;
      if (first == GPUSSL_OK) continue;
      const char* const cause = done->completion->CauseOf(i);
      std::snprintf(last_error, sizeof(last_error), "message %zu: %s", i,
                    cause != nullptr ? cause : gpussl_status_text(first));
      break;
    }
  });
  return status != GPUSSL_OK ? status : first;
}

size_t gpussl_stats(gpussl_engine* engine, char* text, size_t size) {
  std::string json;
  Guard([&] { json = Usable(engine).StatsJson(); });
  if (text != nullptr) std::snprintf(text, size, "%s", json.c_str());
  return json.size();
}
