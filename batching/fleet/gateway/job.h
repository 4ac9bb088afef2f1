// One request at a gateway, and the queues in which hosts take turns.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <string>

#include "batching/calls/client/link.h"
#include "batching/common/system/text.h"
#include "batching/fleet/gateway/roll.h"

namespace gpussl::fleet {

struct Job;
using Jobs = std::list<Job>;  // A job moves between lists, and is never copied.

enum Side : uint8_t { kForDevice, kForWorkers, kSides };

// What one host has of one of the gateway's threads.
struct Tenant {
  size_t weight = 0;  // Of its jobs, and of its answers that have not been sent.
  size_t on_device = 0;
  Jobs waiting[kSides];
};

// One stream.
struct Visitor {
  struct Outgoing {
    WireAnswer answer;
    size_t weight;
  };

  [[nodiscard]] bool IsGone() const { return !pass || pass->is_void; }

  std::shared_ptr<Stream> stream;
  std::shared_ptr<Pass> pass;  // Null once the stream has ended.
  std::shared_ptr<Host> host;
  std::shared_ptr<Tenant> tenant;
  std::deque<Outgoing> outbox;
  size_t jobs = 0;
  bool is_reading = false, is_writing = false, wants_pong = false, has_said_all = false;
  bool is_listed = false;  // Among those that may have something to send.
};

// A key as one user of one host has named it.
struct Wanted {
  std::string who;  // USER@HOST.
  KeyTag tag = {};
  std::string id;  // All of that, as one string.
};

// The daemon's grant of a Wanted. It has a handle in the link for as long as it lasts.
struct OpenKey {
  OpenKey(std::shared_ptr<Link> its_link, const Scheme& scheme)
      : link(std::move(its_link)), key(UsualKind(scheme), /*is_held=*/true) {}
  OpenKey(const OpenKey&) = delete;
  OpenKey& operator=(const OpenKey&) = delete;
  ~OpenKey() { link->Forget(key); }

  const std::shared_ptr<Link> link;
  Key key;
};

struct Job {
  [[nodiscard]] Request request() const {
    return {wire.action == Action::kDecrypt ? Operation::kDecrypt : Operation::kSign, wire.variant,
            BytesIn(wire.input)};
  }

  std::shared_ptr<Visitor> visitor;
  WireRequest wire;
  size_t weight = 0;
  Time arrived, deadline;
  std::shared_ptr<const Wanted> wanted;
  std::shared_ptr<OpenKey> open;  // Null until the daemon has granted it.
  std::optional<CpuReason> why_cpu;
  int loads = 0;
  Link::Ticket ticket = {};
};

// Each host that has a job gets one turn, so a flood delays another host's by one job.
class FairQueue {
 public:
  explicit FairQueue(Side side) : side_(side) {}

  [[nodiscard]] bool empty() const { return turns_.empty(); }

  // Put moves one job out of a list.
  void Put(Jobs& from, Jobs::iterator job) {
    Tenant& tenant = *job->visitor->tenant;
    if (tenant.waiting[side_].empty()) turns_.push_back(&tenant);
    tenant.waiting[side_].splice(tenant.waiting[side_].end(), from, job);
  }

  // Take moves the next job of a tenant for whom `may` holds to the end of a list, if there is one.
  [[nodiscard]] bool Take(Jobs& to, const auto& may) {
    for (size_t left = turns_.size(); left != 0; --left) {
      Tenant& tenant = *turns_.front();
      Jobs& waiting = tenant.waiting[side_];
      const bool is_taken = may(tenant);
      if (is_taken) to.splice(to.end(), waiting, waiting.begin());
      turns_.pop_front();
      if (!waiting.empty()) turns_.push_back(&tenant);
      if (is_taken) return true;
    }
    return false;
  }

 private:
  const Side side_;
  std::deque<Tenant*> turns_;  // Their jobs keep them alive.
};

}  // namespace gpussl::fleet
