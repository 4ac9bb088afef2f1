// The loads of benchmarks/tls/fleet.py, which all end by themselves:
//
//   fleet_load calls SECONDS KEY        one blocking caller, through OpenSSL
//   fleet_load token SECONDS MODULE     the same through PKCS#11, with the key "key" and PIN 1234
//   fleet_load payloads SECONDS KEY     the batch API, with two payloads in flight
//   fleet_load delay MICROSECONDS FROM TO    joins two loopback ports, until its parent ends
//
// The first three sign with RSA-2048. They warm up, print "ready", wait for a line, and then print
// one line of JSON.
#include <arpa/inet.h>
#include <gpussl/gpussl.h>
#include <netinet/tcp.h>
#include <openssl/pem.h>
#include <poll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <deque>
#include <iostream>
#include <list>

#include "batching/common/system/clock.h"
#include "batching/common/system/descriptor.h"
#include "tests/support/pkcs11_module.h"

namespace gpussl::test {
namespace {

constexpr size_t kDigestBytes = 32, kSignatureBytes = 256;

// `sign` makes `each` signatures. The load goes on while the line is awaited, so that it is steady.
void Measure(double seconds, size_t each, const auto& sign) {
  sign();
  std::cout << "ready" << std::endl;
  for (pollfd input = {STDIN_FILENO, POLLIN}; poll(&input, 1, 0) == 0;) sign();
  std::vector<double> micros;
  const Time start = Clock::now();
  double elapsed = 0;
  while (elapsed < seconds) {
    sign();
    const double before =
        std::exchange(elapsed, std::chrono::duration<double>(Clock::now() - start).count());
    micros.push_back(1e6 * (elapsed - before));
  }
  std::ranges::sort(micros);
  std::cout << R"({"rate": )" << static_cast<double>(each * micros.size()) / elapsed
            << R"(, "p50": )" << micros[micros.size() / 2] << R"(, "p99": )"
            << micros[micros.size() * 99 / 100] << R"(, "longest": )" << micros.back() << "}"
            << std::endl;
}

void Calls(double seconds, const char* path) {
  const OsslPtr<BIO, BIO_free> file(BIO_new_file(path, "r"));
  const PkeyPtr key(PEM_read_bio_PrivateKey(file.get(), nullptr, nullptr, nullptr));
  const PkeyCtxPtr signer(EVP_PKEY_CTX_new_from_pkey(nullptr, key.get(), nullptr));
  Require(signer && EVP_PKEY_sign_init(signer.get()) == 1, "loading the key");
  const Bytes digest(kDigestBytes, 1);
  Bytes signature(kSignatureBytes);
  Measure(seconds, 1, [&] {
    size_t size = signature.size();
    Require(EVP_PKEY_sign(signer.get(), signature.data(), &size, digest.data(), digest.size()) == 1,
            "signing");
  });
}

void Token(double seconds, const char* path) {
  const Pkcs11Module module(path);
  RequireOk(module->C_Initialize(nullptr), "C_Initialize");
  std::array<CK_SLOT_ID, 8> slots = {};
  CK_ULONG count = slots.size();
  RequireOk(module->C_GetSlotList(CK_TRUE, slots.data(), &count), "C_GetSlotList");
  const CK_SESSION_HANDLE session = module.Open(slots[0]);
  CK_BYTE pin[] = "1234";
  RequireOk(module->C_Login(session, CKU_USER, pin, 4), "C_Login");
  const CK_OBJECT_HANDLE key = module.Find(session, "key");
  Bytes digest(kDigestBytes, 1);
  Bytes signature(kSignatureBytes);
  Measure(seconds, 1, [&] {
    CK_MECHANISM mechanism = {CKM_RSA_PKCS};
    CK_ULONG size = signature.size();
    RequireOk(module->C_SignInit(session, &mechanism, key), "C_SignInit");
    RequireOk(module->C_Sign(session, digest.data(), digest.size(), signature.data(), &size),
              "C_Sign");
  });
  module->C_Finalize(nullptr);
}

void Payloads(double seconds, const char* path) {
  constexpr size_t kCount = 2048;
  const auto check = [](gpussl_status status) {
    Require(status == GPUSSL_OK, gpussl_last_error());
  };
  gpussl_engine* engine = nullptr;
  check(gpussl_open(nullptr, &engine));
  gpussl_message message = {.input_length = kDigestBytes,
                            .operation = GPUSSL_SIGN,
                            .padding = GPUSSL_PADDING_PKCS1,
                            .digest = GPUSSL_DIGEST_SHA256};
  check(gpussl_key_load_file(engine, path, nullptr, &message.private_key));
  std::vector<gpussl_message> messages(kCount, message);
  for (size_t i = 0; i < kCount; ++i) messages[i].output_offset = i * kSignatureBytes;

  struct Batch {
    Bytes output = Bytes(kCount * kSignatureBytes);
    std::vector<gpussl_result> results = std::vector<gpussl_result>(kCount);
    gpussl_job* job = nullptr;
  };
  const Bytes digest(kDigestBytes, 1);
  std::array<Batch, 2> batches;
  const auto submit = [&](Batch& batch) {
    const gpussl_payload payload = {.input = digest.data(),
                                    .input_size = digest.size(),
                                    .output = batch.output.data(),
                                    .output_size = batch.output.size(),
                                    .messages = messages.data(),
                                    .results = batch.results.data(),
                                    .count = kCount};
    check(gpussl_submit(engine, &payload, &batch.job, nullptr));
  };
  size_t turn = 0;
  submit(batches[turn]);
  Measure(seconds, kCount, [&] {
    submit(batches[1 - turn]);
    check(gpussl_wait(batches[turn].job));
    turn = 1 - turn;
  });
  check(gpussl_wait(batches[turn].job));
  gpussl_close(engine);
}

// One direction of a connection.
struct Lane {
  std::shared_ptr<Descriptor> from, to;
  std::deque<std::pair<Time, std::string>> parts;  // An empty one is the end.
  bool has_ended = false;
};

std::shared_ptr<Descriptor> WithoutNagle(int socket) {
  const int yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
  return std::make_shared<Descriptor>(socket, "socket");
}

sockaddr_in Loopback(const char* port) {
  return {AF_INET, htons(static_cast<uint16_t>(std::stoi(port))), {htonl(INADDR_LOOPBACK)}};
}

void Carry(Lane& lane, bool is_readable, Duration delay) {
  if (is_readable) {
    std::array<char, 65536> bytes;
    const ssize_t size = read(lane.from->get(), bytes.data(), bytes.size());
    lane.has_ended = size <= 0;
    lane.parts.emplace_back(Clock::now() + delay, std::string(bytes.data(), std::max(size, 0L)));
  }
  for (; !lane.parts.empty() && lane.parts.front().first <= Clock::now(); lane.parts.pop_front()) {
    const std::string& part = lane.parts.front().second;
    if (part.empty()) shutdown(lane.to->get(), SHUT_WR);
    send(lane.to->get(), part.data(), part.size(), MSG_NOSIGNAL);
  }
}

[[noreturn]] void Delay(Duration delay, const sockaddr_in& own, const sockaddr_in& far) {
  prctl(PR_SET_TIMERSLACK, 1);
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0), "socket");
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&own), sizeof(own)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    ThrowErrno("listen");
  }
  for (std::list<Lane> lanes;;) {
    std::vector<pollfd> watched = {{listener.get(), POLLIN}};
    Time due = Clock::now() + 1s;
    for (const Lane& lane : lanes) {
      watched.push_back({lane.has_ended ? -1 : lane.from->get(), POLLIN});
      if (!lane.parts.empty()) due = std::min(due, lane.parts.front().first);
    }
    const timespec timeout = ToTimespec(std::max<Duration>(due - Clock::now(), 0ns));
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
    for (size_t i = 1; Lane & lane : lanes) Carry(lane, watched[i++].revents != 0, delay);
    std::erase_if(lanes, [](const Lane& lane) { return lane.has_ended && lane.parts.empty(); });
    if (watched[0].revents == 0) continue;
    const auto near = WithoutNagle(accept(listener.get(), nullptr, nullptr));
    const auto onward = WithoutNagle(socket(AF_INET, SOCK_STREAM, 0));
    if (connect(onward->get(), reinterpret_cast<const sockaddr*>(&far), sizeof(far)) != 0) continue;
    lanes.insert(lanes.end(), {{near, onward}, {onward, near}});
  }
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) try {
  namespace test = gpussl::test;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "delay" && argc == 5) {
    test::Delay(std::chrono::microseconds(std::stoi(argv[2])), test::Loopback(argv[3]),
                test::Loopback(argv[4]));
  }
  for (const auto& [name, run] :
       {std::pair("calls", &test::Calls), std::pair("token", &test::Token),
        std::pair("payloads", &test::Payloads)}) {
    if (mode != name || argc != 4) continue;
    run(std::max(std::stod(argv[2]), 0.001), argv[3]);
    return 0;
  }
  std::cerr << "benchmarks/tls/fleet.py runs this program.\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "fleet_load: " << error.what() << '\n';
  return 1;
}
