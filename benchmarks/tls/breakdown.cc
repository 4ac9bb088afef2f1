// Where a server's time goes in a TLS handshake and in a record, one connection at a time, in
// memory.
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <cstdio>
#include <functional>
#include <numeric>

#include "benchmarks/bench.h"
#include "benchmarks/tls/stopwatches.h"
#include "tests/support/keys.h"

namespace gpussl::test {
namespace {

using SslCtxPtr = OsslPtr<SSL_CTX, SSL_CTX_free>;
using SslPtr = OsslPtr<SSL, SSL_free>;

struct Protocol {
  const char* name;
  int version;
  const char* suite;
};
constexpr Protocol kProtocols[] = {{"TLS 1.3", TLS1_3_VERSION, "DEFAULT"},
                                   {"TLS 1.2 RSA", TLS1_2_VERSION, "AES128-SHA"}};

SslCtxPtr Endpoint(const Context& context, const Protocol& protocol) {
  SslCtxPtr end(SSL_CTX_new_ex(context.get(), nullptr, TLS_method()));
  SSL_CTX_set_max_proto_version(end.get(), protocol.version);
  SSL_CTX_set_cipher_list(end.get(), protocol.suite);
  SSL_CTX_set1_groups_list(end.get(), "X25519");
  SSL_CTX_set_options(end.get(), SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(end.get(), 0);
  SSL_CTX_set_session_cache_mode(end.get(), SSL_SESS_CACHE_OFF);
  return end;
}

SslCtxPtr Server(const Context& context, const Protocol& protocol) {
  SslCtxPtr server = Endpoint(context, protocol);
  const PkeyPtr key = RawKey::OfSize(2048).Import(context.get());
  const OsslPtr<X509, X509_free> certificate(X509_new_ex(context.get(), nullptr));
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  Require(X509_set_pubkey(certificate.get(), key.get()) == 1 &&
              X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0 &&
              SSL_CTX_use_cert_and_key(server.get(), certificate.get(), key.get(), nullptr, 1) == 1,
          "making a certificate");
  return server;
}

// A Sample sums the server's share of one handshake or record.
struct Sample {
  void Time(const std::function<void()>& work) {
    const Duration cpu_before = ThreadCpuTime();
    const auto start = Clock::now();
    part_times = &parts;
    work();
    part_times = nullptr;
    whole += Clock::now() - start;
    cpu += ThreadCpuTime() - cpu_before;
  }

  PartTimes parts = {};
  Duration whole = {}, cpu = {};
};

class Connection {
 public:
  Connection(SSL_CTX* client, SSL_CTX* server)
      : client_(SSL_new(client)), server_(SSL_new(server)) {
    BIO* ends[2] = {};
    BIO_new_bio_pair(&ends[0], 1 << 16, &ends[1], 1 << 16);
    SSL_set_bio(client_.get(), ends[0], ends[0]);
    SSL_set_bio(server_.get(), ends[1], ends[1]);
  }

  Sample Handshake() {
    Sample sample;
    for (int flight = 0; flight < 3; ++flight) {
      SSL_connect(client_.get());
      sample.Time([this] { SSL_accept(server_.get()); });
    }
    Require(SSL_is_init_finished(server_.get()) == 1, "the handshake");
    return sample;
  }

  Sample Record() {
    std::array<uint8_t, 16384> data = {};
    Sample sample;
    sample.Time([&] { SSL_write(server_.get(), data.data(), data.size()); });
    Require(SSL_read(client_.get(), data.data(), data.size()) == std::ssize(data), "reading");
    return sample;
  }

 private:
  const SslPtr client_, server_;
};

constexpr Duration kWarmUp = 100ms;

// A Case gathers one provider's samples, in rounds that take turns with the others'.
struct Case {
  void Round(Duration length, bool records) {
    // The thread is to be a busy one, and has made no call of this provider's since its last round.
    for (const Time end = Clock::now() + kWarmUp; !records && Clock::now() < end;) {
      Connection(client, server.get()).Handshake();
    }
    std::vector<double> wholes;
    for (const Time end = Clock::now() + length; Clock::now() < end;) {
      const auto [parts, whole, cpu] =
          records ? open.Record() : Connection(client, server.get()).Handshake();
      std::vector<Duration> times(parts.begin(), parts.end());
      times.insert(times.end(), {whole - std::reduce(parts.begin(), parts.end()), whole, cpu});
      for (size_t i = 0; i < times.size(); ++i) {
        columns[i].push_back(static_cast<double>(times[i].count()) / 1e3);
      }
      wholes.push_back(columns[kParts + 1].back());
    }
    rounds.push_back(Median(wholes));
  }

  const char* name;
  SSL_CTX* client;
  SslCtxPtr server;
  Connection open{client, server.get()};
  std::array<std::vector<double>, kParts + 3> columns = {};
  std::vector<double> rounds = {};
};

void Table(const Bench& bench, const std::string& title, std::span<const Protocol> protocols,
           bool records) {
  constexpr int kRounds = 7;
  Heading(title, {"Case", "RSA", "Key exchange", "Hashing", "Cipher", "The rest", "All", "CPU time",
                  "Speed against default"});
  for (const Protocol& protocol : protocols) {
    const SslCtxPtr client = Endpoint(bench.control, protocol);
    Case cases[] = {{"default", client.get(), Server(bench.stock, protocol)},
                    {"auto", client.get(), Server(bench.automatic, protocol)},
                    {"always", client.get(), Server(bench.always, protocol)},
                    {"default again", client.get(), Server(bench.control, protocol)}};
    for (Case& each : cases) each.open.Handshake();
    for (int round = 0; round < kRounds; ++round) {
      for (Case& each : cases) each.Round(bench.Scaled(100ms), records);
    }
    for (const Case& each : cases) {
      std::printf("| %s, %s |", protocol.name, each.name);
      for (const std::vector<double>& column : each.columns) std::printf(" %.1f |", Median(column));
      std::vector<double> ratios(kRounds);
      std::ranges::transform(cases[0].rounds, each.rounds, ratios.begin(), std::divides());
      std::printf(" %.2f |\n", Median(ratios));
    }
  }
}

void Handshakes(const Bench& bench) {
  Table(bench, "A server's microseconds in one RSA-2048 handshake; medians", kProtocols, false);
}

void Records(const Bench& bench) {
  Table(bench, "A server's microseconds in one AES128-SHA record of 16 KiB; medians",
        std::span(kProtocols).last(1), true);
}

}  // namespace
}  // namespace gpussl::test

int main(int argc, char** argv) {
  namespace test = gpussl::test;
  constexpr test::Section kSections[] = {{"handshake", test::Handshakes},
                                         {"record", test::Records}};
  return test::RunSections(argc, argv, kSections);
}
