// A program with arrangements of its own, in which gpussl is a guest: host_program SCENARIO.
// OPENSSL_CONF gives it gpussl, or leaves it out. A scenario throws if something is wrong.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "tests/support/evp.h"

namespace gpussl::test::host {

using Scenarios = std::map<std::string, std::function<void()>>;

Scenarios SandboxScenarios();
Scenarios MemoryScenarios();
Scenarios ThreadScenarios();
Scenarios DescriptorScenarios();
Scenarios LegacyScenarios();

void LoadConfiguration();
// Stats is gpussl's counters as JSON, or empty without it. Count is gpussl's rsa.device or the
// like.
std::string Stats();
uint64_t Count(const char* name);

// A Signer has a key in the default library context.
struct Signer {
  explicit Signer(const RawKey& key = RawKey::OfSize(512)) : raw(key), party(nullptr, raw) {}
  void Sign() const { Require(SignsCorrectly(party, raw), "signing"); }
  // SignOnDevice repeats until the device has made a signature.
  void SignOnDevice() const;

  const RawKey& raw;
  const Party party;
};

// These two take 16 KiB in one update, in the default library context.
Bytes EncryptRecord();
Bytes AuthenticateRecord();

void InChild(const std::function<void()>& body);

}  // namespace gpussl::test::host
