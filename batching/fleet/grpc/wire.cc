#include "batching/fleet/grpc/wire.h"

#include <fleet.pb.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "cuda/base/wiped.h"

namespace gpussl::fleet {
namespace {

namespace pb = google::protobuf;

static_assert(static_cast<int>(RemoteResult::kDone) == v1::Answer::DONE &&
              static_cast<int>(RemoteResult::kLate) == v1::Answer::Result_MAX &&
              static_cast<int>(Action::kList) == v1::Request::Operation_MAX);

// Two bytes make an empty entry, which takes fifty times that once it is parsed. So entries are
// counted first.
bool HasFewFields(std::string_view bytes) {
  constexpr size_t kMostFields = 2 * kMostInOneMessage + 64;
  pb::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                 static_cast<int>(bytes.size()));
  for (size_t count = 0; count <= kMostFields; ++count) {
    const uint32_t tag = input.ReadTag();
    if (tag == 0) return true;
    if (!pb::internal::WireFormatLite::SkipField(&input, tag)) return false;
  }
  return false;
}

template <typename Message>
Message* Parse(std::string_view bytes, pb::Arena& arena) {
  if (bytes.size() > kLargestMessage || !HasFewFields(bytes)) return nullptr;
  // protobuf would write a line for each string that is not UTF-8.
  const pb::LogSilencer silence;
  auto* const message = pb::Arena::CreateMessage<Message>(&arena);
  return message->ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? message : nullptr;
}

void PutKey(ListedKey& key, v1::Key& to) {
  to.set_name(std::move(key.name));
  to.set_public_info(std::move(key.public_info));
  for (std::string& certificate : key.chain) to.add_certificates(std::move(certificate));
  to.set_sign_only(key.sign_only);
}

ListedKey KeyOf(const v1::Key& key) {
  return {key.name(),
          key.public_info(),
          {key.certificates().begin(), key.certificates().end()},
          key.sign_only()};
}

void PutPage(KeyPage& page, v1::Answer& to) {
  for (ListedKey& key : page.keys) {
    v1::Key& entry = *to.add_keys();
    PutKey(key, entry);
    for (ListedKey& earlier : key.replaced) PutKey(earlier, *entry.add_replaced());
  }
  to.set_has_more(page.has_more);
}

std::unique_ptr<KeyPage> PageOf(const v1::Answer& answer) {
  if (answer.keys().empty()) return nullptr;
  auto page = std::make_unique<KeyPage>();
  for (const v1::Key& key : answer.keys()) {
    ListedKey& listed = page->keys.emplace_back(KeyOf(key));
    std::ranges::transform(key.replaced(), std::back_inserter(listed.replaced), KeyOf);
  }
  page->has_more = answer.has_more();
  return page;
}

}  // namespace

std::string FormatRequests(Requests&& requests) {
  pb::Arena arena;
  v1::Requests& message = *pb::Arena::CreateMessage<v1::Requests>(&arena);
  for (KeyUse& key : requests.keys) {
    v1::KeyUse& entry = *message.add_keys();
    entry.set_user(std::move(key.user));
    entry.set_name(std::move(key.name));
    entry.set_fingerprint(std::move(key.fingerprint));
  }
  for (WireRequest& request : requests.requests) {
    v1::Request& entry = *message.add_requests();
    entry.set_id(request.id);
    entry.set_key(request.key);
    entry.set_operation(static_cast<v1::Request::Operation>(request.action));
    entry.set_variant(request.variant);
    entry.set_input(std::move(request.input));
    entry.set_patience_ms(request.patience_ms);
  }
  message.set_ping(requests.ping);
  message.set_round_trip_us(requests.round_trip_us);
  return message.SerializeAsString();
}

std::string FormatAnswers(Answers&& answers) {
  pb::Arena arena;
  v1::Answers& message = *pb::Arena::CreateMessage<v1::Answers>(&arena);
  for (WireAnswer& answer : answers.answers) {
    v1::Answer& entry = *message.add_answers();
    entry.set_id(answer.id);
    entry.set_result(static_cast<v1::Answer::Result>(answer.result));
    entry.set_output(std::move(answer.output));
    if (!answer.cause.empty()) entry.set_cause(std::move(answer.cause));
    entry.set_batch(answer.batch);
    if (answer.page) PutPage(*answer.page, entry);
  }
  message.set_pong(answers.pong);
  message.set_expires(answers.expires);
  if (!answers.problem.empty()) message.set_problem(std::move(answers.problem));
  std::string bytes = message.SerializeAsString();
  for (v1::Answer& answer : *message.mutable_answers()) {
    Wipe(answer.mutable_output()->data(), answer.output().size());
  }
  return bytes;
}

std::optional<Requests> ParseRequests(std::string_view bytes) {
  pb::Arena arena;
  auto* const message = Parse<v1::Requests>(bytes, arena);
  if (message == nullptr) return std::nullopt;
  const auto keys = static_cast<size_t>(message->keys_size());
  const auto count = static_cast<size_t>(message->requests_size());
  if (keys > kMostInOneMessage || count > kMostInOneMessage) return std::nullopt;

  Requests requests = {.ping = message->ping(), .round_trip_us = message->round_trip_us()};
  requests.keys.reserve(keys);
  for (const v1::KeyUse& key : message->keys()) {
    requests.keys.push_back({key.user(), key.name(), key.fingerprint()});
  }
  requests.requests.reserve(count);
  for (v1::Request& request : *message->mutable_requests()) {
    if (request.key() >= keys) return std::nullopt;
    requests.requests.push_back({request.id(), request.key(),
                                 static_cast<Action>(request.operation()), request.variant(),
                                 std::move(*request.mutable_input()), request.patience_ms()});
  }
  return requests;
}

std::optional<Answers> ParseAnswers(std::string_view bytes) {
  pb::Arena arena;
  auto* const message = Parse<v1::Answers>(bytes, arena);
  if (message == nullptr) return std::nullopt;
  Answers answers = {
      .pong = message->pong(), .problem = message->problem(), .expires = message->expires()};
  answers.answers.reserve(message->answers_size());
  for (v1::Answer& answer : *message->mutable_answers()) {
    const bool is_known = v1::Answer::Result_IsValid(answer.result());
    answers.answers.push_back(
        {answer.id(), is_known ? static_cast<RemoteResult>(answer.result()) : RemoteResult::kFailed,
         std::move(*answer.mutable_output()), answer.cause(), answer.batch(), PageOf(answer)});
  }
  return answers;
}

}  // namespace gpussl::fleet
