// The rows of the table of schemes, and the kernels that a device has for them.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "batching/schemes/ecdsa/ecdsa.h"
#include "batching/schemes/ecdsa/family.h"
#include "batching/schemes/eddsa/eddsa.h"
#include "batching/schemes/family.h"
#include "batching/schemes/mldsa/family.h"
#include "batching/schemes/mldsa/mldsa.h"
#include "batching/schemes/payload_kernels.h"
#include "batching/schemes/rsa/kernel.h"
#include "batching/schemes/rsa/rsa.h"
#include "batching/schemes/scheme.h"

namespace gpussl {
namespace {

enum KernelFamily : int {
  kRsaFamily,
  kMldsa44Family,
  kMldsa65Family,
  kMldsa87Family,
  kEcdsaFamily,
  kKernelFamilies
};
static_assert(kKernelFamilies <= kMostKernelFamilies);

// Add a row at the end.
constexpr Scheme kSchemes[] = {
    RsaRow("rsa1024", "RSA-1024", 1024, 95us, kRsaFamily),
    RsaRow("rsa2048", "RSA-2048", 2048, 500us, kRsaFamily),
    RsaRow("rsa3072", "RSA-3072", 3072, 1400us, kRsaFamily),
    RsaRow("rsa4096", "RSA-4096", 4096, 3000us, kRsaFamily),
    RsaRow("rsa", "RSA", kMostRsaBits, 3000us, Scheme::kNoKernel),
    EcdsaRow("p256", "P-256", "prime256v1", 256, 25us, kEcdsaFamily),
    EcdsaRow("p384", "P-384", "secp384r1", 384, 770us, kEcdsaFamily),
    EcdsaRow("p521", "P-521", "secp521r1", 521, 300us, Scheme::kNoKernel),
    Ed25519Row(),
    MldsaRow("mldsa44", "ML-DSA-44", "2.16.840.1.101.3.4.3.17", 128, 2420, 600us, kMldsa44Family),
    MldsaRow("mldsa65", "ML-DSA-65", "2.16.840.1.101.3.4.3.18", 192, 3309, 1000us, kMldsa65Family),
    MldsaRow("mldsa87", "ML-DSA-87", "2.16.840.1.101.3.4.3.19", 256, 4627, 1200us, kMldsa87Family),
};
static_assert(std::size(kSchemes) <= kMostSchemes);
static_assert(std::ranges::all_of(kSchemes, [](const Scheme& row) {
  return row.longest_input <= kLongestInput && row.longest_output <= kLongestOutput;
}));

std::string InWords(const ASN1_OBJECT* object, bool as_numbers) {
  char text[128] = {};
  OBJ_obj2txt(text, sizeof(text), object, as_numbers ? 1 : 0);
  return text;
}

[[noreturn]] void RefuseKind(const std::string& what) {
  std::string known;
  for (const Scheme& row : kSchemes) {
    if (row.input == InputKind::kBlock && row.has_kernel()) continue;  // One row stands for all.
    known.append(known.empty() ? "" : ", ").append(row.title);
  }
  throw std::invalid_argument(what + "; gpussl takes " + known);
}

}  // namespace

std::span<const Scheme> Schemes() { return kSchemes; }

const Scheme* SchemeNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kSchemes, name, &Scheme::name);
  return found != std::end(kSchemes) ? found : nullptr;
}

const Scheme& SchemeOf(const X509_ALGOR& algorithm, std::span<const uint8_t> public_key) {
  const ASN1_OBJECT* object = nullptr;
  int parameter_type = 0;
  const void* parameter = nullptr;
  X509_ALGOR_get0(&object, &parameter_type, &parameter, &algorithm);
  const std::string oid = InWords(object, /*as_numbers=*/true);
  const auto* const curve =
      parameter_type == V_ASN1_OBJECT ? static_cast<const ASN1_OBJECT*>(parameter) : nullptr;

  bool wants_curve = false;
  for (const Scheme& row : kSchemes) {
    if (oid != row.oid && (row.other_oid == nullptr || oid != row.other_oid)) continue;
    if (row.input == InputKind::kBlock && !public_key.empty()) return RsaSchemeOf(public_key);
    if (row.curve == nullptr) return row;
    if (curve != nullptr && OBJ_obj2nid(curve) == OBJ_sn2nid(row.curve)) return row;
    wants_curve = true;
  }
  if (!wants_curve) RefuseKind("its algorithm is " + InWords(object, /*as_numbers=*/false));
  RefuseKind(curve != nullptr ? "its curve is " + InWords(curve, /*as_numbers=*/false)
                              : "its curve has no name");
}

void RequireOpenSslFor(const Scheme& scheme) {
  if (OpenSSL_version_num() >= scheme.least_openssl) return;
  throw std::invalid_argument(std::string(scheme.title) + " needs OpenSSL " +
                              std::to_string(scheme.least_openssl >> 28) + "." +
                              std::to_string(scheme.least_openssl >> 20 & 0xff) +
                              " or later, and this is " + OpenSSL_version(OPENSSL_VERSION_STRING));
}

SigningKernels KernelsOf(Device& device, const Tuning& tuning) {
  SigningKernels kernels(kKernelFamilies);
  kernels[kRsaFamily] = MakeRsaKernel(*device.rsa, DeviceUse::kCalls, tuning);
  return kernels;
}

const Family& FamilyNumbered(int number) {
  switch (number) {
    case kMldsa44Family:
    case kMldsa65Family:
    case kMldsa87Family:
      return MldsaFamily(number - kMldsa44Family);
    case kEcdsaFamily:
      return EcdsaFamily();
    default:
      throw DeviceError("there is no such family of kernels");
  }
}

std::unique_ptr<SigningKernel> OpenKernel(int family, const ProcessorOpener& open, DeviceUse use) {
  return OpenFamily(FamilyNumbered(family), family, open, use);
}

size_t CountKernelFamilies() { return kKernelFamilies; }

PayloadKernel OpenPayloadKernel(int family, int device_number, const Tuning& tuning,
                                const KernelOpeners& openers) {
  if (family == kRsaFamily) {
    const std::shared_ptr device = openers.rsa(device_number, DeviceUse::kPayloads);
    return {device, MakeRsaKernel(*device, DeviceUse::kPayloads, tuning)};
  }
  return {nullptr, OpenKernel(family, openers.processors(device_number), DeviceUse::kPayloads)};
}

}  // namespace gpussl
