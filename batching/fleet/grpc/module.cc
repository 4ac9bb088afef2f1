// The one file that includes gRPC, whose headers are slow to compile. It moves bytes, so it needs
// no generated service.
#include <fcntl.h>
#include <grpc/support/log.h>
#include <grpcpp/alarm.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <sys/mman.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <stdexcept>

#include "batching/common/system/descriptor.h"
#include "batching/fleet/grpc/wire.h"
#include "batching/fleet/transport.h"
#include "cuda/base/wiped.h"

namespace gpussl::fleet {
namespace {

using Kind = Event::Kind;

constexpr const char* kMethod = "/gpussl.fleet.v1.Gateway/Operate";

// What gRPC hands back when an operation is over.
class Tag {
 public:
  [[nodiscard]] virtual std::optional<Event> Complete(bool ok) = 0;

 protected:
  ~Tag() = default;
};

class Kicker final : public Tag {
 public:
  void Kick(grpc::CompletionQueue& queue) {
    if (!is_set_.exchange(true)) alarm_.Set(&queue, gpr_time_0(GPR_CLOCK_MONOTONIC), this);
  }
  std::optional<Event> Complete(bool /*ok*/) override {
    is_set_ = false;
    return Event{Kind::kKicked};
  }

 private:
  grpc::Alarm alarm_;
  std::atomic<bool> is_set_ = false;
};

std::optional<Event> NextEvent(grpc::CompletionQueue& queue, Duration timeout) {
  const gpr_timespec deadline =
      timeout <= 0ns ? gpr_time_0(GPR_CLOCK_MONOTONIC)
                     : gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                    gpr_time_from_nanos(timeout.count(), GPR_TIMESPAN));
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
    if (std::optional<Event> event = static_cast<Tag*>(tag)->Complete(ok)) return event;
  }
  return std::nullopt;
}

// A resumed session has only the peer's own certificate.
std::string ChainIn(const grpc::AuthContext& peer) {
  std::string chain;
  for (const char* const name :
       {GRPC_X509_PEM_CERT_PROPERTY_NAME, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME}) {
    for (const grpc::string_ref& pem : peer.FindPropertyValues(name)) {
      chain.append(pem.data(), pem.size());
    }
  }
  return chain;
}

// What the two ends of a stream share. Each operation in progress keeps it alive.
class Call : public Stream, public std::enable_shared_from_this<Call> {
 public:
  void Read() final {
    const std::lock_guard lock(mutex_);
    if (!is_closing_) StartRead(&received_, Begin(Step::kRead));
  }

  void Write(std::string message) final {
    auto owned = std::make_unique<std::string>(std::move(message));
    const auto free = [](void* sent) {
      const std::unique_ptr<std::string> text(static_cast<std::string*>(sent));
      Wipe(text->data(), text->size());
    };
    const grpc::Slice slice(owned->data(), owned->size(), free, owned.get());
    [[maybe_unused]] const std::string* const freed_with_the_slice = owned.release();
    const std::lock_guard lock(mutex_);
    if (is_closing_) return;
    is_writing_ = true;
    StartWrite(grpc::ByteBuffer(&slice, 1), Begin(Step::kWrite));
  }

 protected:
  enum class Step : uint8_t { kStart, kRead, kWrite, kFinish, kDone, kCount };

  // These need `mutex_`.
  virtual void StartRead(grpc::ByteBuffer* to, Tag* tag) = 0;
  virtual void StartWrite(const grpc::ByteBuffer& message, Tag* tag) = 0;
  [[nodiscard]] virtual std::optional<Event> Complete(Step step, bool ok) = 0;

  Tag* TagOf(Step step) { return &operations_[static_cast<size_t>(step)]; }
  Tag* Begin(Step step) {
    Operation& operation = operations_[static_cast<size_t>(step)];
    operation.step = step;
    operation.call = shared_from_this();
    return &operation;
  }

  Event EventOf(Kind kind, std::string bytes = "") {
    return {kind, shared_from_this(), std::move(bytes)};
  }
  Event TakeMessage() {
    std::vector<grpc::Slice> slices;
    std::string bytes;
    bytes.reserve(received_.Length());
    if (received_.Dump(&slices).ok()) {
      for (const grpc::Slice& slice : slices) {
        bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
        Wipe(const_cast<uint8_t*>(slice.begin()), slice.size());
      }
    }
    received_.Clear();
    return EventOf(Kind::kMessage, std::move(bytes));
  }

  std::mutex mutex_;
  bool is_writing_ = false, is_closing_ = false;

 private:
  struct Operation final : Tag {
    std::optional<Event> Complete(bool ok) override {
      const std::shared_ptr<Call> held = std::move(call);
      const std::lock_guard lock(held->mutex_);
      if (step == Step::kWrite) held->is_writing_ = false;
      return held->Complete(step, ok);
    }

    Step step = Step::kStart;
    std::shared_ptr<Call> call;
  };

  Operation operations_[static_cast<size_t>(Step::kCount)];
  grpc::ByteBuffer received_;
};

class RelaysCall final : public Call {
 public:
  void Start(const std::shared_ptr<grpc::Channel>& channel, grpc::CompletionQueue& queue) {
    const std::lock_guard lock(mutex_);
    stream_ = grpc::GenericStub(channel).PrepareCall(&context_, kMethod, &queue);
    stream_->StartCall(Begin(Step::kStart));
  }

  void Close(Ending /*ending*/, const std::string& /*cause*/) override {
    const std::lock_guard lock(mutex_);
    context_.TryCancel();
    if (has_started_) Finish();
    is_closing_ = true;
  }

 private:
  void StartRead(grpc::ByteBuffer* to, Tag* tag) override { stream_->Read(to, tag); }
  void StartWrite(const grpc::ByteBuffer& message, Tag* tag) override {
    stream_->Write(message, tag);
  }

  void Finish() {
    is_closing_ = true;
    if (!std::exchange(is_finishing_, true)) stream_->Finish(&status_, Begin(Step::kFinish));
  }

  // A read is always in progress, and fails if a write does.
  std::optional<Event> Complete(Step step, bool ok) override {
    has_started_ = true;
    if (step == Step::kFinish) return EventOf(Kind::kClosed, status_.error_message());
    if (step == Step::kWrite) return ok ? std::optional(EventOf(Kind::kWritten)) : std::nullopt;
    if (ok && !is_closing_) {
      if (step != Step::kStart) return TakeMessage();
      return EventOf(Kind::kOpened, ChainIn(*context_.auth_context()));
    }
    Finish();
    return std::nullopt;
  }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::Status status_;
  bool has_started_ = false, is_finishing_ = false;
};

class GrpcDialler final : public Dialler {
 public:
  GrpcDialler() = default;
  GrpcDialler(const GrpcDialler&) = delete;
  GrpcDialler& operator=(const GrpcDialler&) = delete;
  // A call that has been closed may still have an operation to begin, so the queue ends last.
  ~GrpcDialler() override {
    const auto is_over = [](const std::weak_ptr<Call>& call) { return call.expired(); };
    while (!std::ranges::all_of(calls_, is_over)) std::ignore = Next(1ms);
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  std::optional<Event> Next(Duration timeout) override { return NextEvent(queue_, timeout); }
  void Kick() override { kicker_.Kick(queue_); }

  std::shared_ptr<Stream> Dial(const std::string& address, const Credentials& own) override {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kLargestMessage);
    // This is the time that each of a name's addresses has to answer.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    for (const char* const feature :
         {GRPC_ARG_ENABLE_HTTP_PROXY, GRPC_ARG_ENABLE_RETRIES, GRPC_ARG_ENABLE_CHANNELZ}) {
      arguments.SetInt(feature, 0);
    }
    const auto credentials = grpc::SslCredentials({own.authorities, own.key, own.chain});
    const auto call = std::make_shared<RelaysCall>();
    std::erase_if(calls_, [](const std::weak_ptr<Call>& each) { return each.expired(); });
    calls_.push_back(call);
    call->Start(grpc::CreateCustomChannel("dns:///" + address, credentials, arguments), queue_);
    return call;
  }

 private:
  grpc::CompletionQueue queue_;
  Kicker kicker_;
  std::vector<std::weak_ptr<Call>> calls_;
};

grpc::StatusCode CodeOf(Ending ending) {
  switch (ending) {
    case Ending::kFinished:
      return grpc::OK;
    case Ending::kUnauthenticated:
      return grpc::UNAUTHENTICATED;
    case Ending::kExhausted:
      return grpc::RESOURCE_EXHAUSTED;
    case Ending::kInvalid:
      return grpc::INVALID_ARGUMENT;
    default:
      return grpc::UNAVAILABLE;
  }
}

// gRPC gives a URI, such as ipv6:%5B::1%5D:443.
std::string AddressIn(std::string uri) {
  uri.erase(0, uri.find(':') + 1);
  for (const auto& [escape, sign] : {std::pair("%5B", "["), std::pair("%5D", "]")}) {
    if (const size_t at = uri.find(escape); at != std::string::npos) uri.replace(at, 3, sign);
  }
  if (const size_t zone = uri.find('%'); zone != std::string::npos) {
    uri.erase(zone, uri.find(']') - zone);
  }
  return uri;
}

class GatewaysCall final : public Call {
 public:
  GatewaysCall(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {}

  static void Await(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) {
    const auto call = std::make_shared<GatewaysCall>(service, queue);
    call->context_.AsyncNotifyWhenDone(call->TagOf(Step::kDone));
    service.RequestCall(&call->context_, &call->stream_, &queue, &queue, call->Begin(Step::kStart));
  }

  void Close(Ending ending, const std::string& cause) override {
    const std::lock_guard lock(mutex_);
    End({CodeOf(ending), cause});
  }

 private:
  void StartRead(grpc::ByteBuffer* to, Tag* tag) override { stream_.Read(to, tag); }
  void StartWrite(const grpc::ByteBuffer& message, Tag* tag) override {
    stream_.Write(message, tag);
  }

  void End(grpc::Status status) {
    if (std::exchange(is_closing_, true)) return;
    status_ = std::move(status);
    if (!is_writing_) stream_.Finish(*std::exchange(status_, {}), Begin(Step::kFinish));
  }

  std::optional<Event> Open() {
    Await(service_, queue_);
    Begin(Step::kDone);
    if (context_.method() != kMethod) {
      End({grpc::UNIMPLEMENTED, "this gateway serves only " + std::string(kMethod)});
      return std::nullopt;
    }
    Event event = EventOf(Kind::kOpened, ChainIn(*context_.auth_context()));
    event.peer = AddressIn(context_.peer());
    return event;
  }

  std::optional<Event> Complete(Step step, bool ok) override {
    if (step == Step::kStart) return ok ? Open() : std::nullopt;
    if (step == Step::kDone) {
      is_closing_ = true;
      status_.reset();
      return EventOf(Kind::kClosed);
    }
    if (step == Step::kWrite && status_) {
      stream_.Finish(*std::exchange(status_, {}), Begin(Step::kFinish));
    }
    if (is_closing_) return std::nullopt;
    if (step == Step::kRead) return ok ? TakeMessage() : EventOf(Kind::kLastMessage);
    return ok ? std::optional(EventOf(Kind::kWritten)) : std::nullopt;
  }

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  std::optional<grpc::Status> status_;  // Until it is sent.
};

class GatewaysPoller final : public Poller {
 public:
  explicit GatewaysPoller(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  std::optional<Event> Next(Duration timeout) override { return NextEvent(*queue_, timeout); }
  void Kick() override { kicker_.Kick(*queue_); }
  [[nodiscard]] grpc::ServerCompletionQueue& queue() const { return *queue_; }

 private:
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Kicker kicker_;
};

// gRPC renews credentials only from files. It gets them in memory, so that it sees only what has
// been checked, and never half of a change.
class MemoryFile {
 public:
  void Replace(const std::string& text) {
    Descriptor fresh(memfd_create("gpussl-identity", MFD_CLOEXEC), "memfd_create");
    if (write(fresh.get(), text.data(), text.size()) != std::ssize(text)) ThrowErrno("write");
    if (!file_) {
      file_ = std::move(fresh);
    } else if (dup3(fresh.get(), file_.get(), O_CLOEXEC) < 0) {
      ThrowErrno("dup3");
    }
  }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  Descriptor file_;
};

// It takes the place of gRPC's own check of a chain, which tells nobody whom it has refused, or
// why.
class Verifier final : public grpc::experimental::ExternalCertificateVerifier {
 public:
  using Request = grpc::experimental::TlsCustomVerificationCheckRequest;

  explicit Verifier(Vetter vet) : vet_(std::move(vet)) {}

  bool Verify(Request* request, std::function<void(grpc::Status)> /*later*/,
              grpc::Status* verdict) override {
    *verdict = {grpc::UNAUTHENTICATED, "the gateway refuses this identity"};
    try {
      const grpc::string_ref own = request->peer_cert(), rest = request->peer_cert_full_chain();
      if (vet_(std::string(own.data(), own.size()).append(rest.data(), rest.size()))) {
        *verdict = grpc::Status::OK;
      }
    } catch (const std::exception&) {
      // The refusal stands.
    }
    return true;
  }
  void Cancel(Request* /*request*/) override {}

 private:
  const Vetter vet_;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(const Credentials& credentials, Vetter vet, size_t pollers) {
    Renew(credentials);
    grpc::experimental::TlsServerCredentialsOptions tls(
        std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
            own_.path(), own_.path(), authorities_.path(), /*refresh_interval_sec=*/1));
    tls.watch_root_certs();
    tls.watch_identity_key_cert_pairs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_BUT_DONT_VERIFY);
    tls.set_certificate_verifier(Verifier::Create<Verifier>(std::move(vet)));

    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        grpc::experimental::TlsServerCredentials(tls));
    builder.RegisterAsyncGenericService(&service_);
    SetLimits(builder);
    for (size_t i = 0; i < pollers; ++i) pollers_.emplace_back(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    if (!server_) throw std::runtime_error("gRPC's server did not start");
    for (const GatewaysPoller& each : pollers_) GatewaysCall::Await(service_, each.queue());
  }

  Poller& poller(size_t index) override { return pollers_[index]; }

  void Adopt(int listener, int connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listener;
    parameters.fd = connection;
    acceptor_->HandleNewConnection(&parameters);
  }

  void Renew(const Credentials& credentials) override {
    own_.Replace(credentials.key + credentials.chain);
    authorities_.Replace(credentials.authorities);
  }

 private:
  static void SetLimits(grpc::ServerBuilder& builder) {
    builder.SetMaxReceiveMessageSize(kLargestMessage);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // These end the connection of a host that has vanished.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }

  MemoryFile own_, authorities_;
  grpc::AsyncGenericService service_;
  std::deque<GatewaysPoller> pollers_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

void LogTo(void (*sink)(std::string_view line)) {
  static void (*const kept)(std::string_view) = sink;
  gpr_set_log_function([](gpr_log_func_args* entry) { kept(entry->message); });
}

std::unique_ptr<Dialler> MakeDialler() { return std::make_unique<GrpcDialler>(); }

Server* MakeServer(const Credentials& credentials, Vetter vet, size_t pollers) {
  return new GrpcServer(credentials, std::move(vet), pollers);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Transport gpussl_transport = {
    GPUSSL_VERSION, LogTo,         MakeDialler,   MakeServer,
    FormatRequests, FormatAnswers, ParseRequests, ParseAnswers};

}  // namespace gpussl::fleet
