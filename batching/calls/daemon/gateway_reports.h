// The reports of the gateways that serve this daemon's keys.
#pragma once

#include <list>

#include "batching/calls/channel/messages.h"
#include "batching/calls/daemon/disposer.h"
#include "batching/calls/daemon/fleet_status.h"
#include "batching/common/system/mapping.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {

// GatewayReports belong to the daemon's main thread.
class GatewayReports {
 public:
  explicit GatewayReports(Disposer& disposer) : disposer_(disposer) {}

  // Admit answers a kGatewayReport. The report counts for as long as the gateway keeps the socket.
  void Admit(Descriptor& socket) {
    constexpr size_t kMostGateways = 16;
    Sweep();
    if (entries_.size() == kMostGateways) return;
    Entry& entry = entries_.emplace_back();
    entry.socket = std::move(socket);
    const Descriptor memory = entry.report.TakeFile();
    const int files[] = {memory.get()};
    SendMessage(entry.socket.get(), Welcome{.answer = Welcome::Answer::kStatus}, files);
  }

  void Describe(FleetStatus& status) const {
    for (const Entry& entry : entries_) {
      std::optional<FleetSide> side = entry.IsOver() ? std::nullopt : entry.report->Read();
      if (side) status.gateways.push_back(std::move(*side));
    }
  }

 private:
  struct Entry {
    // A gateway sends nothing after its greeting.
    [[nodiscard]] bool IsOver() const { return AwaitReadable(socket.get(), 0s); }

    Descriptor socket;
    Mapping<GatewayReport> report{Sharing::kOtherProcesses, Access::kReadWrite};
  };

  void Sweep() {
    std::erase_if(entries_, [this](Entry& entry) {
      if (!entry.IsOver()) return false;
      disposer_.Dispose(std::move(entry.socket));
      return true;
    });
  }

  Disposer& disposer_;
  std::list<Entry> entries_;
};

}  // namespace gpussl
