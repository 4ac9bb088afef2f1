// What a Link asks of a relay, for the held keys of other hosts.
#include <thread>

#include "batching/calls/channel/remote.h"
#include "batching/calls/client/link.h"

namespace gpussl {

Whereabouts Link::WhereIs(const Key& key) const {
  const std::optional<HandleTable::Binding> known =
      has_relay() ? handles_.Find(key.id()) : std::nullopt;
  if (!known || !known->Has(HandleTable::kRelayed)) return Whereabouts::kHere;
  return known->Has(HandleTable::kNotHere) ? Whereabouts::kRemote : Whereabouts::kBoth;
}

Link::Submission Link::StageRemote(const Key& key, const Request& request, const Alarm* alarm,
                                   Time now, Duration wait) {
  const std::optional<HandleTable::Binding> known = handles_.Find(key.id());
  if (lost_) return CpuReason::kNoDaemon;
  if (!known || known->Has(HandleTable::kMustLoad) || !known->Has(HandleTable::kRelayed)) {
    return CpuReason::kKeyChanged;
  }
  const std::optional<uint32_t> index = alarm != nullptr ? slots_.TakeForJob() : slots_.Take();
  if (!index) return CpuReason::kOverflow;
  const Duration between_looks = alarm != nullptr ? 25ms : kBetweenLooks;
  const Ticket ticket = {.slot = *index,
                         .deadline = now + RemotePatience(wait) + kGraceOfARelay,
                         .alarm = alarm,
                         .next_look = now + between_looks,
                         .between_looks = between_looks,
                         .is_remote = true};
  if (alarm != nullptr && !alarm->Set(ticket.next_look)) {
    slots_.Free(*index);
    return CpuReason::kNoDescriptor;
  }
  PutRequest(*index, known->handle, request);
  Slot& slot = SlotOf(ticket);
  slot.polling_on.store(0, std::memory_order_relaxed);
  slot.state = kWaiting;
  return ticket;
}

size_t Link::SendRemote(std::span<const Ticket> tickets, Duration wait) {
  const int socket = ends_.line->relay.get();
  size_t sent = 0;
  while (sent < tickets.size()) {
    RelayMessage message = {.wait_ms = static_cast<uint32_t>(wait / 1ms)};
    for (; message.count < std::size(message.slots) && sent + message.count < tickets.size();
         ++message.count) {
      message.slots[message.count] = static_cast<uint16_t>(tickets[sent + message.count].slot);
    }
    const Alarm* const alarm = tickets[sent].alarm;
    const int timer = alarm != nullptr ? alarm->fd() : -1;
    if (!SendMessage(socket, message, std::span(&timer, alarm != nullptr ? 1 : 0))) {
      if (errno != EAGAIN && errno != ETOOMANYREFS) lost_ = true;
      break;
    }
    sent += message.count;
  }
  for (const Ticket& ticket : tickets.subspan(sent)) {
    if (ticket.alarm != nullptr) ticket.alarm->Clear();
    slots_.Free(ticket.slot);
  }
  return sent;
}

Link::Submission Link::SubmitRemote(const Key& key, const Request& request, const Alarm* alarm,
                                    Time now, Duration wait) {
  const Submission staged = StageRemote(key, request, alarm, now, wait);
  const auto* const ticket = std::get_if<Ticket>(&staged);
  if (ticket == nullptr || SendRemote({ticket, 1}, wait) == 1) return staged;
  return lost_ ? CpuReason::kNoDaemon : CpuReason::kOverflow;
}

std::optional<Link::Answer> Link::RunRemote(const Key& key, const Request& request,
                                            std::span<uint8_t> output, Time deadline) {
  for (Time now = Clock::now();; now = Clock::now()) {
    Submission result = SubmitRemote(key, request, nullptr, now, std::max(deadline - now, 0ns));
    if (auto* const ticket = std::get_if<Ticket>(&result)) {
      SleepUntilOver(*ticket, Time());
      Answer answer = Collect(*ticket, output);
      if (!answer.is_remote) return std::nullopt;
      if (answer.outcome == Outcome::kNotHeld) OfferAgain(key);
      return answer;
    }
    if (std::get<CpuReason>(result) == CpuReason::kKeyChanged) {
      return Answer{.outcome = Outcome::kNotHeld};
    }
    if (IsLost() || now >= deadline) return std::nullopt;
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace gpussl
