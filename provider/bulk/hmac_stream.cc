#include "provider/bulk/hmac_stream.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <strings.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "provider/dispatch.h"
#include "provider/queries.h"

namespace gpussl {
namespace {

bool IsEnd(const OSSL_PARAM* param) { return param == nullptr || param->key == nullptr; }

bool NamesSha1(const OSSL_PARAM& param) {
  if (param.data_type != OSSL_PARAM_UTF8_STRING || param.data == nullptr) return false;
  return std::ranges::any_of(std::array{"SHA1", "SHA-1", "SSL3-SHA1"}, [&](const char* name) {
    return strcasecmp(static_cast<const char*>(param.data), name) == 0;
  });
}

const char* QueryNamingGpussl(const OSSL_PARAM& param) {
  const auto* const query = static_cast<const char*>(param.data);
  const bool named = param.data_type == OSSL_PARAM_UTF8_STRING && query != nullptr &&
                     std::string_view(param.key) == OSSL_MAC_PARAM_PROPERTIES &&
                     strcasestr(query, "gpussl") != nullptr;
  return named ? query : nullptr;
}

}  // namespace

HmacStream::HmacStream(const StockMac& stock, Instance& instance)
    : stock_(stock),
      gate_(*instance.routing, kHmac),
      context_(NotNull(stock.create(instance.default_context))) {}

HmacStream::HmacStream(const HmacStream& other)
    : stock_(other.stock_),
      gate_(other.gate_),
      state_(other.state_),
      context_(NotNull(stock_.copy(other.context_))) {}

// A query that chose gpussl for the MAC goes on to choose its digest, of which gpussl has none.
int HmacStream::WithStock(const OSSL_PARAM* params, const auto& operation) {
  size_t count = 0;
  const OSSL_PARAM* query = nullptr;
  for (; params != nullptr && !IsEnd(params + count); ++count) {
    if (QueryNamingGpussl(params[count]) != nullptr) query = params + count;
  }
  int status = 0;
  if (query == nullptr) {
    status = operation(params);
  } else {
    std::string stripped = WithoutGpussl(QueryNamingGpussl(*query));
    std::vector<OSSL_PARAM> copy(params, params + count + 1);
    copy[query - params] = OSSL_PARAM_construct_utf8_string(query->key, stripped.data(), 0);
    status = operation(copy.data());
  }
  Note(params, status == 1);
  return status;
}

// The default provider reads the first parameter of each name, and the digest before the key.
void HmacStream::Note(const OSSL_PARAM* params, bool accepted) {
  const OSSL_PARAM* digest = nullptr;
  const OSSL_PARAM* key = nullptr;
  for (const OSSL_PARAM* param = params; !IsEnd(param); ++param) {
    const std::string_view name = param->key;
    if (name == OSSL_MAC_PARAM_DIGEST && digest == nullptr) digest = param;
    if (name == OSSL_MAC_PARAM_KEY && key == nullptr) key = param;
    if (name == OSSL_MAC_PARAM_TLS_DATA_SIZE && accepted) {
      ReadQuietly(OSSL_PARAM_get_size_t, param, state_.tls_data_size);
    }
    if (name == "engine" || name == "digest-noinit" || name == "digest-oneshot") {
      state_.unusual_flags = true;
    }
  }
  if (digest != nullptr) state_.digest_is_sha1 = accepted && NamesSha1(*digest);
  if (key == nullptr || !accepted) return;
  state_.stage = Stage::kStock;
  if (key->data != nullptr) SetKey(static_cast<const uint8_t*>(key->data), key->data_size);
}

void HmacStream::SetKey(const uint8_t* key, size_t length) {
  state_.stage = state_.digest_is_sha1 && !state_.unusual_flags ? Stage::kKeyed : Stage::kStock;
  if (state_.stage == Stage::kStock) return;
  state_.key = {};
  if (length <= state_.key.size()) {
    std::copy_n(key, length, state_.key.begin());
    return;
  }
  SHA1_Init(&state_.running);
  SHA1_Update(&state_.running, key, length);
  SHA1_Final(state_.key.data(), &state_.running);
}

void HmacStream::Restart() {
  if (state_.stage == Stage::kStock || state_.stage == Stage::kKeyed) return;
  state_.running = state_.inner;
  state_.stage = Stage::kRunning;
}

int HmacStream::InitBoth(const uint8_t* key, size_t key_length, const OSSL_PARAM* params) noexcept
    try {
  const bool stock_is_at_start = is_ours() && state_.stage != Stage::kMisused;
  if (key != nullptr || !IsEnd(params) || !stock_is_at_start) {
    const auto init = [&](const OSSL_PARAM* fit) {
      return stock_.init(context_, key, key_length, fit);
    };
    if (WithStock(params, init) != 1) return 0;
  }
  key != nullptr ? SetKey(key, key_length) : Restart();
  return 1;
} catch (const std::exception&) {
  ERR_raise(ERR_LIB_PROV, ERR_R_MALLOC_FAILURE);
  return 0;
}

int HmacStream::InitWithObject(void* key, const OSSL_PARAM* params) {
  const int status = WithStock(
      params, [&](const OSSL_PARAM* fit) { return stock_.init_with_object(context_, key, fit); });
  if (status == 1) state_.stage = Stage::kStock;
  return status;
}

int HmacStream::Set(const OSSL_PARAM* params) {
  return WithStock(params, [&](const OSSL_PARAM* fit) { return stock_.set(context_, fit); });
}

bool HmacStream::MakeReady() {
  if (state_.stage == Stage::kKeyed) {
    const auto start = [this](SHA_CTX& hash, uint8_t change) {
      for (uint8_t& byte : state_.key) byte ^= change;
      SHA1_Init(&hash);
      SHA1_Update(&hash, state_.key.data(), state_.key.size());
    };
    start(state_.inner, 0x36);
    start(state_.outer, 0x36 ^ 0x5c);
    state_.running = state_.inner;
    state_.stage = Stage::kRunning;
  } else if (state_.stage == Stage::kFinished) {
    Wiped<std::array<uint8_t, SHA_DIGEST_LENGTH>> unused;
    size_t written = 0;
    const ErrorsHidden hidden;
    stock_.finish(context_, unused.data(), &written, unused.size());
    state_.stage = Stage::kMisused;
  }
  return state_.stage == Stage::kRunning;
}

int HmacStream::UpdateEither(const uint8_t* in, size_t length) noexcept {
  if (!is_ours()) {
    gate_.Count(why_not_ours(), length);
    return stock_.update(context_, in, length);
  }
  if (!MakeReady()) {
    gate_.Count(CpuReason::kBadInput, length);
    if (stock_.update(context_, in, length) != 1) return 0;
  } else if (gate_.Admits(length, bulk::Op::kHmac)) {
    return UpdateLarge(in, length);
  }
  return SHA1_Update(&state_.running, in, length);
}

int HmacStream::UpdateLarge(const uint8_t* in, size_t length) {
  SHA_CTX& hash = state_.running;
  DeviceUpdate update(gate_.routing(), bulk::Op::kHmac);
  size_t read = 0;
  if (update.for_device()) {
    read = (SHA_CBLOCK - hash.num) % SHA_CBLOCK;
    SHA1_Update(&hash, in, read);
    Wiped<BulkRequest> request;
    request.op = bulk::Op::kHmac;
    request.chain = {{hash.h0, hash.h1, hash.h2, hash.h3, hash.h4}};
    const size_t done =
        update.RunOnDevice(request, in + read, nullptr, (length - read) / SHA_CBLOCK * SHA_CBLOCK);
    read += done;
    const uint32_t* const words = request.chain.word;
    std::tie(hash.h0, hash.h1, hash.h2, hash.h3, hash.h4) =
        std::tie(words[0], words[1], words[2], words[3], words[4]);
    const uint64_t bits = (uint64_t{hash.Nh} << 32 | hash.Nl) + 8 * done;
    hash.Nl = static_cast<uint32_t>(bits);
    hash.Nh = static_cast<uint32_t>(bits >> 32);
  }
  return update.RunOnCpu(length - read,
                         [&] { return SHA1_Update(&hash, in + read, length - read); });
}

int HmacStream::FinishOurs(uint8_t* out, size_t* written, size_t room) noexcept {
  if (MakeReady()) {
    state_.stage = Stage::kFinished;
  } else if (stock_.finish(context_, out, written, room) != 1) {
    return 0;
  }
  SHA1_Final(out, &state_.running);
  state_.running = state_.outer;
  SHA1_Update(&state_.running, out, SHA_DIGEST_LENGTH);
  SHA1_Final(out, &state_.running);
  *written = SHA_DIGEST_LENGTH;
  return 1;
}

}  // namespace gpussl
