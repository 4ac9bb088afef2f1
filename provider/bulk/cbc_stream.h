// An AES-CBC context: the default provider's, with the middle of large updates sent to the device.
#pragma once

#include "cuda/base/wiped.h"
#include "provider/bulk/updates.h"
#include "provider/stock.h"

namespace gpussl {

// The default provider's context holds the whole state after every call. It sees the first and last
// bytes of each update, so buffering, padding, TLS's rules, both IVs and all errors are its own.
// The methods are those of provider-cipher(7).
class CbcStream : public InOpenSslHeap {
 public:
  // These two throw std::bad_alloc.
  CbcStream(const StockCipher& stock, Instance& instance);
  CbcStream(const CbcStream& other);
  CbcStream& operator=(const CbcStream&) = delete;
  ~CbcStream() { stock_.destroy(context_); }

  int Init(bool encrypts, const uint8_t* key, size_t key_length, const uint8_t* iv,
           size_t iv_length, const OSSL_PARAM* params);
  int Update(uint8_t* out, size_t* written, size_t room, const uint8_t* in, size_t length) {
    if (!gate_.PassesBy(length)) return UpdateLarge(out, written, room, in, length);
    fed_ += length;
    return stock_.update(context_, out, written, room, in, length);
  }
  int Final(uint8_t* out, size_t* written, size_t room);
  int Cipher(uint8_t* out, size_t* written, size_t room, const uint8_t* in, size_t length);
  int Get(OSSL_PARAM* params) { return stock_.get(context_, params); }
  int Set(const OSSL_PARAM* params);

 private:
  struct Buffers {
    uint8_t* out;
    size_t room;
    const uint8_t* in;
    size_t length;
  };

  [[nodiscard]] bool encrypts() const { return request_.op == bulk::Op::kCbcEncrypt; }
  void Note(const OSSL_PARAM* params);
  int UpdateLarge(uint8_t* out, size_t* written, size_t room, const uint8_t* in,
                  size_t length) noexcept;
  [[nodiscard]] std::optional<CpuReason> WhyStockOnly(const Buffers& call, bool holds_back) const;
  [[nodiscard]] bool HoldsBackABlock();
  [[nodiscard]] size_t FlushStock(const Buffers& call, size_t head, bool holds_back);
  [[nodiscard]] size_t OffloadBlocks(DeviceUpdate& update, uint8_t* out, const uint8_t* in,
                                     size_t length);

  const StockCipher& stock_;
  UpdateGate gate_;
  uint64_t fed_ = 0;            // To Update, since the last Init or Final.
  Wiped<BulkRequest> request_;  // Its key is absent unless the stock context has the same.
  bool padding_changed_ = false;
  unsigned tls_version_ = 0;
  size_t tls_mac_size_ = 0;
  void* const context_;
};

}  // namespace gpussl
