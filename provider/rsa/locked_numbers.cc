// This file alone knows a BIGNUM's layout. That is private to OpenSSL, so it is tested first.
#include "provider/rsa/locked_numbers.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory_resource>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include "batching/common/system/guest.h"
#include "batching/common/system/ossl_ptr.h"
#include "cuda/base/wiped.h"

namespace gpussl {
namespace {

struct Layout {
  BN_ULONG* digits;
  int used, room, negative, flags;
};

Layout& LayoutOf(const BIGNUM* number) {
  return *reinterpret_cast<Layout*>(const_cast<BIGNUM*>(number));
}

bool IsLayoutAsExpected() {
  const BignumPtr number(BN_new());
  if (!number || BN_set_bit(number.get(), BN_BITS2 + 1) != 1) throw std::bad_alloc();
  BN_set_negative(number.get(), 1);
  BN_set_flags(number.get(), BN_FLG_CONSTTIME);
  const Layout& layout = LayoutOf(number.get());
  return layout.used == 2 && layout.room >= 2 && layout.negative == 1 &&
         layout.flags == BN_get_flags(number.get(), ~0) && layout.digits[1] == 2;
}

// It makes only the system calls that made the secure heap, and like that one it goes on if the
// pages cannot be locked.
class LockedPages final : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    const Guest guest;
    void* const pages =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    mlock2(pages, bytes, MLOCK_ONFAULT);
    madvise(pages, bytes, MADV_DONTDUMP);
    return pages;
  }
  void do_deallocate(void* pages, size_t bytes, size_t /*alignment*/) override {
    munmap(pages, bytes);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

struct Pool {
  static Pool& Get() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  static constexpr size_t kFirstBytes = 128 << 10;

  std::mutex mutex;
  LockedPages pages;
  std::pmr::monotonic_buffer_resource arena{pages.allocate(kFirstBytes), kFirstBytes, &pages};
  std::pmr::unsynchronized_pool_resource blocks{
      {.max_blocks_per_chunk = 16, .largest_required_pool_block = kFirstBytes}, &arena};
};

std::vector<const BIGNUM*> SecretsOf(const RSA* key) {
  const auto extra = static_cast<size_t>(RSA_get_multi_prime_extra_count(key));
  std::vector<const BIGNUM*> numbers(3 * extra);
  if (extra != 0) {
    RSA_get0_multi_prime_factors(key, numbers.data());
    RSA_get0_multi_prime_crt_params(key, &numbers[extra], &numbers[2 * extra]);
  }
  numbers.insert(numbers.end(), {RSA_get0_d(key), RSA_get0_p(key), RSA_get0_q(key),
                                 RSA_get0_dmp1(key), RSA_get0_dmq1(key), RSA_get0_iqmp(key)});
  std::erase_if(numbers, [](const BIGNUM* number) {
    return number == nullptr || BN_get_flags(number, BN_FLG_STATIC_DATA) != 0;
  });
  return numbers;
}

}  // namespace

void LockedNumbers::Prepare() {
  if (CRYPTO_secure_malloc_initialized() == 1) Pool::Get();
}

LockedNumbers::LockedNumbers(RSA* key, std::unique_ptr<LockedNumbers>&& earlier) {
  if (!IsLayoutAsExpected()) throw std::runtime_error("this OpenSSL's numbers are unknown");
  const std::vector<const BIGNUM*> numbers = SecretsOf(key);
  for (const BIGNUM* number : numbers) bytes_ += LayoutOf(number).room * sizeof(BN_ULONG);
  {
    Pool& pool = Pool::Get();
    const std::lock_guard lock(pool.mutex);
    digits_ = pool.blocks.allocate(bytes_);
  }
  earlier_ = std::move(earlier);
  auto* next = static_cast<BN_ULONG*>(digits_);
  for (const BIGNUM* number : numbers) {
    Layout& layout = LayoutOf(number);
    BN_ULONG* const old = std::exchange(layout.digits, next);
    next = std::copy_n(old, layout.room, next);
    OPENSSL_secure_clear_free(old, layout.room * sizeof(BN_ULONG));
    // OpenSSL never frees static digits, and puts copies of a secure number in the secure heap.
    layout.flags |= BN_FLG_STATIC_DATA | BN_FLG_SECURE;
  }
}

LockedNumbers::~LockedNumbers() {
  Wipe(digits_, bytes_);
  Pool& pool = Pool::Get();
  const std::lock_guard lock(pool.mutex);
  pool.blocks.deallocate(digits_, bytes_);
}

}  // namespace gpussl
