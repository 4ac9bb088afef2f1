// An HMAC context: the default provider's, and for SHA-1 a state of our own that the device can
// take over at any update.
#pragma once

#include <openssl/sha.h>

#include <array>

#include "cuda/base/wiped.h"
#include "provider/bulk/updates.h"
#include "provider/stock.h"

namespace gpussl {

// The default provider's context gets every key and parameter, so it gives all errors and can take
// any stream from its start. It exposes no midstate, so it sees no data of a stream that is ours.
// The methods are those of provider-mac(7).
class HmacStream : public InOpenSslHeap {
 public:
  // These two throw std::bad_alloc.
  HmacStream(const StockMac& stock, Instance& instance);
  HmacStream(const HmacStream& other);
  HmacStream& operator=(const HmacStream&) = delete;
  ~HmacStream() { stock_.destroy(context_); }

  int Init(const uint8_t* key, size_t key_length, const OSSL_PARAM* params) {
    const bool restarts_stock =
        state_.stage == Stage::kStock && key == nullptr && params == nullptr;
    return restarts_stock ? stock_.init(context_, key, key_length, params)
                          : InitBoth(key, key_length, params);
  }
  int InitWithObject(void* key, const OSSL_PARAM* params);
  int Update(const uint8_t* in, size_t length) {
    const bool quick = !is_ours() && gate_.CountAgain(why_not_ours(), length);
    return quick ? stock_.update(context_, in, length) : UpdateEither(in, length);
  }
  int Final(uint8_t* out, size_t* written, size_t room) {
    return is_ours() ? FinishOurs(out, written, room) : stock_.finish(context_, out, written, room);
  }
  int Get(OSSL_PARAM* params) { return stock_.get(context_, params); }
  int Set(const OSSL_PARAM* params);

 private:
  enum class Stage : uint8_t {
    kStock,  // The stream is the default provider's.
    kKeyed,  // `key` is new, and the hashes do not follow from it yet.
    kRunning,
    kFinished,
    kMisused,  // Used after Final. The stock context has been finished too, to give its answer.
  };

  struct State {
    Stage stage = Stage::kStock;
    bool digest_is_sha1 = false;
    bool unusual_flags = false;
    size_t tls_data_size = 0;
    std::array<uint8_t, SHA_CBLOCK> key;
    SHA_CTX inner, outer, running;
  };

  [[nodiscard]] bool is_ours() const {
    return state_.stage != Stage::kStock && state_.tls_data_size == 0;
  }
  [[nodiscard]] CpuReason why_not_ours() const {
    return state_.tls_data_size != 0 ? CpuReason::kTlsRecord : CpuReason::kOtherDigest;
  }
  int InitBoth(const uint8_t* key, size_t key_length, const OSSL_PARAM* params) noexcept;
  int UpdateEither(const uint8_t* in, size_t length) noexcept;
  int FinishOurs(uint8_t* out, size_t* written, size_t room) noexcept;
  // WithStock calls `operation` with parameters fit for the default provider, and notes them.
  int WithStock(const OSSL_PARAM* params, const auto& operation);
  void Note(const OSSL_PARAM* params, bool accepted);
  void SetKey(const uint8_t* key, size_t length);
  void Restart();
  // MakeReady returns false if the stock context must be asked whether the call is allowed.
  [[nodiscard]] bool MakeReady();
  int UpdateLarge(const uint8_t* in, size_t length);

  const StockMac& stock_;
  UpdateGate gate_;
  Wiped<State> state_;
  void* const context_;
};

}  // namespace gpussl
