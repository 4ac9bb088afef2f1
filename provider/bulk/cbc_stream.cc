#include "provider/bulk/cbc_stream.h"

#include <openssl/core_names.h>
#include <openssl/params.h>

#include <array>
#include <cstring>

#include "provider/dispatch.h"

namespace gpussl {
namespace {

constexpr size_t kBlock = bulk::kAesBlock;
// Of a TLS record the default provider keeps the longest padding, and a block to pass for the IV.
constexpr size_t kRecordTail = 256 + kBlock;

using Block = Wiped<std::array<uint8_t, kBlock>>;

// IsSafe returns whether an output that runs `ahead` of the input leaves unread input alone.
bool IsSafe(const uint8_t* out, size_t ahead, const uint8_t* in, size_t length) {
  const auto from = reinterpret_cast<uintptr_t>(in);
  const auto to = reinterpret_cast<uintptr_t>(out);
  return out != nullptr && in != nullptr && (to + ahead <= from || to >= from + length);
}

}  // namespace

CbcStream::CbcStream(const StockCipher& stock, Instance& instance)
    : stock_(stock),
      gate_(*instance.routing, kAes),
      context_(NotNull(stock.create(instance.default_context))) {}

CbcStream::CbcStream(const CbcStream& other)
    : stock_(other.stock_),
      gate_(other.gate_),
      fed_(other.fed_),
      request_(other.request_),
      padding_changed_(other.padding_changed_),
      tls_version_(other.tls_version_),
      tls_mac_size_(other.tls_mac_size_),
      context_(NotNull(stock_.copy(other.context_))) {}

int CbcStream::Init(bool encrypts, const uint8_t* key, size_t key_length, const uint8_t* iv,
                    size_t iv_length, const OSSL_PARAM* params) {
  const int status =
      stock_.init[encrypts ? 1 : 0](context_, key, key_length, iv, iv_length, params);
  // The stock context keeps a key's schedule even if that is for the other direction.
  if (status != 1 || encrypts != this->encrypts()) request_.aes_bytes = 0;
  if (status == 1 && key != nullptr && key_length <= sizeof(request_.aes)) {
    std::memcpy(request_.aes, key, request_.aes_bytes = static_cast<uint32_t>(key_length));
  }
  request_.op = encrypts ? bulk::Op::kCbcEncrypt : bulk::Op::kCbcDecrypt;
  fed_ = 0;
  padding_changed_ = false;
  Note(params);
  return status;
}

int CbcStream::Final(uint8_t* out, size_t* written, size_t room) {
  const int status = stock_.finish(context_, out, written, room);
  if (status == 1) {
    fed_ = 0;
  } else {
    request_.aes_bytes = 0;  // There is no telling what it has left in its buffer.
  }
  return status;
}

int CbcStream::Set(const OSSL_PARAM* params) {
  Note(params);
  const int status = stock_.set(context_, params);
  if (status != 1) request_.aes_bytes = 0;
  return status;
}

void CbcStream::Note(const OSSL_PARAM* params) {
  for (const OSSL_PARAM* param = params; param != nullptr && param->key != nullptr; ++param) {
    const std::string_view name = param->key;
    if (name == OSSL_CIPHER_PARAM_PADDING) padding_changed_ = fed_ != 0;
    if (name == OSSL_CIPHER_PARAM_TLS_MAC_SIZE) {
      ReadQuietly(OSSL_PARAM_get_size_t, param, tls_mac_size_);
    }
    if (name != OSSL_CIPHER_PARAM_TLS_VERSION) continue;
    ReadQuietly(OSSL_PARAM_get_uint, param, tls_version_);
    if (tls_version_ == 0 && fed_ != 0) request_.aes_bytes = 0;  // Records bypass the buffer.
  }
}

// With padding on, decryption keeps the last whole block for Final.
bool CbcStream::HoldsBackABlock() {
  if (encrypts() || tls_version_ != 0) return false;
  const ErrorsHidden hidden;
  unsigned padding = 1;
  OSSL_PARAM request[] = {OSSL_PARAM_uint(OSSL_CIPHER_PARAM_PADDING, &padding), OSSL_PARAM_END};
  stock_.get(context_, request);
  return padding != 0;
}

std::optional<CpuReason> CbcStream::WhyStockOnly(const Buffers& call, bool holds_back) const {
  if (tls_version_ != 0 && !encrypts() && tls_mac_size_ != 0) return CpuReason::kTlsRecord;
  bool regular = request_.aes_bytes != 0;
  if (tls_version_ != 0) {
    const size_t needed = encrypts() ? (call.length | (kBlock - 1)) + 1 : call.length;
    regular = regular && call.in == call.out && call.room >= needed && needed % kBlock == 0;
  } else {
    const bool may_hold = (holds_back || padding_changed_) && fed_ != 0 && fed_ % kBlock == 0;
    const size_t held = may_hold ? kBlock : fed_ % kBlock;
    regular = regular && IsSafe(call.out, held, call.in, call.length) &&
              call.room >= (held + call.length) / kBlock * kBlock;
  }
  return regular ? std::nullopt : std::optional(CpuReason::kBadInput);
}

// FlushStock empties the stock context's buffer with `head` bytes, and returns what that wrote.
size_t CbcStream::FlushStock(const Buffers& call, size_t head, bool holds_back) {
  const auto set_padding = [this](unsigned padding) {
    const OSSL_PARAM change[] = {OSSL_PARAM_uint(OSSL_CIPHER_PARAM_PADDING, &padding),
                                 OSSL_PARAM_END};
    stock_.set(context_, change);
  };
  const ErrorsHidden hidden;
  size_t written = 0;
  if (holds_back) set_padding(0);
  stock_.update(context_, call.out, &written, call.room, call.in, head);
  if (holds_back) set_padding(1);
  return written;
}

int CbcStream::UpdateLarge(uint8_t* out, size_t* written, size_t room, const uint8_t* in,
                           size_t length) noexcept {
  if (!gate_.Admits(length, request_.op)) {
    fed_ += length;
    return stock_.update(context_, out, written, room, in, length);
  }
  const Buffers call = {out, room, in, length};
  const bool holds_back = HoldsBackABlock();
  const std::optional<CpuReason> stock_only = WhyStockOnly(call, holds_back);
  const size_t head = tls_version_ != 0 ? 0 : (0 - fed_) % kBlock;
  fed_ += length;
  if (stock_only) {
    gate_.Count(*stock_only, length);
    return stock_.update(context_, out, written, room, in, length);
  }

  DeviceUpdate update(gate_.routing(), request_.op);
  size_t read = 0;
  size_t wrote = 0;
  if (update.for_device()) {
    if (tls_version_ == 0) wrote = FlushStock(call, head, holds_back);
    const size_t tail = tls_version_ != 0 ? kRecordTail : holds_back ? 1 : 0;
    const size_t done = OffloadBlocks(update, out + wrote, in + head, length - head - tail);
    read = head + done;
    wrote += done;
  }
  const int status = update.RunOnCpu(length - read, [&] {
    return stock_.update(context_, out + wrote, written, room - wrote, in + read, length - read);
  });
  if (status == 1) *written += wrote;
  return status;
}

int CbcStream::Cipher(uint8_t* out, size_t* written, size_t room, const uint8_t* in,
                      size_t length) {
  if (!gate_.Admits(length, request_.op)) {
    return stock_.blocks(context_, out, written, room, in, length);
  }
  if (request_.aes_bytes == 0 || length % kBlock != 0 || room < length ||
      !IsSafe(out, 0, in, length)) {
    gate_.Count(CpuReason::kBadInput, length);
    return stock_.blocks(context_, out, written, room, in, length);
  }
  DeviceUpdate update(gate_.routing(), request_.op);
  const size_t done = update.for_device() ? OffloadBlocks(update, out, in, length - kBlock) : 0;
  const int status = update.RunOnCpu(length - done, [&] {
    return stock_.blocks(context_, out + done, written, room - done, in + done, length - done);
  });
  if (status == 1) *written += done;
  return status;
}

// OffloadBlocks returns how many of the bytes it has dealt with, which may be none.
//
// Setting the stock context's IV would also change its original IV. So it takes the block after the
// device's last, corrected for the chaining value that it missed, and that brings it up to date.
size_t CbcStream::OffloadBlocks(DeviceUpdate& update, uint8_t* out, const uint8_t* in,
                                size_t length) {
  Block correction;
  OSSL_PARAM request[] = {
      OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_UPDATED_IV, correction.data(), kBlock),
      OSSL_PARAM_END};
  if (const ErrorsHidden hidden;
      stock_.get(context_, request) != 1 || request[0].return_size != kBlock) {
    return 0;
  }
  std::memcpy(&request_.chain, correction.data(), kBlock);
  const size_t done = update.RunOnDevice(request_, in, out, length / kBlock * kBlock - kBlock);
  if (done == 0) return 0;

  Block block;
  const auto correct = [&](const uint8_t* from, uint8_t* to) {
    for (size_t i = 0; i < kBlock; ++i) to[i] = from[i] ^ correction[i];
  };
  correct(reinterpret_cast<const uint8_t*>(&request_.chain), correction.data());
  std::memcpy(block.data(), in + done, kBlock);
  if (encrypts()) correct(block.data(), block.data());
  size_t written = 0;
  stock_.blocks(context_, out + done, &written, kBlock, block.data(), kBlock);
  if (!encrypts()) correct(out + done, out + done);
  return done + kBlock;
}

}  // namespace gpussl
