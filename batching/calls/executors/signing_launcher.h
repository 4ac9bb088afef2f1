// Coalesces the requests for one family of signing kernels into launches, and turns verdicts into
// answers.
#pragma once

#include <deque>
#include <vector>

#include "batching/calls/channel/advice.h"
#include "batching/calls/executors/endpoint.h"
#include "batching/keys/audit.h"

namespace gpussl {

// There is no batching timer while the device has room: what has arrived is launched, and batches
// grow by themselves under load. A SigningLauncher belongs to the scheduler's thread. Launch and
// Collect throw DeviceError, after which only FailAll and Refuse are of use.
class SigningLauncher {
 public:
  // It keeps what `board` says of the family's schemes up to date. `answered` receives the
  // callers whose slots have an answer, and who must be woken.
  SigningLauncher(SigningKernel& kernel, int family, Board& board, Counters& counters,
                  std::vector<Caller>& answered);

  // These two take a request of one of the family's schemes.
  void Queue(Pending&& request);
  void Refuse(Pending&& request, Outcome outcome) { Answer(std::move(request), outcome, 0, {}); }

  // Launch starts the oldest request, with the others of its scheme, if now is the time for it.
  bool Launch(Time now);
  // Collect answers the tasks that have a verdict.
  void Collect(Time now);
  void FailAll();

  [[nodiscard]] size_t queued() const { return queued_; }
  [[nodiscard]] size_t running() const { return running_; }
  // NextEvent returns when a launch should end or start. It may be past, or Time::max().
  [[nodiscard]] Time NextEvent() const;

 private:
  struct Flight {
    const Scheme* scheme = nullptr;
    std::vector<Pending> requests;  // By task.
    int collected = 0;
    bool has_audit = false;
    Time started, due, next_health_check;
    Time first_look;
  };

  [[nodiscard]] Time EarliestLaunch() const;
  // Stage gives the last of a flight's requests its task, or else refuses it.
  void Stage(int stream, Flight& flight);
  // CollectStream returns whether the stream is free again.
  bool CollectStream(int stream, Time now);
  // RecordFinished audits the tasks that have passed, as far as the first that is pending. It
  // returns the number of that one, and sets `is_recorded`.
  int RecordFinished(int stream, bool& is_recorded);
  void AnswerHeld(Pending&& request, const SigningKernel::Task& task, uint32_t batch);
  void Answer(Pending&& request, Outcome outcome, uint32_t batch, std::span<const uint8_t> output);
  [[nodiscard]] Request RequestOf(const Pending& request, const SigningKernel::Task& task) const;
  void ShowLatency(const Scheme& scheme);

  SigningKernel& kernel_;
  const SigningKernel::Shape shape_;
  Board& board_;
  Counters& counters_;
  std::vector<Caller>& answered_;
  BlindingSource randomness_;
  AuditLines lines_;
  WipedBytes whole_output_{kLongestOutput};  // With any extra output.

  std::vector<std::deque<Pending>> queues_;  // By Scheme::kernel_size.
  std::vector<Flight> flights_;              // By stream.
  std::vector<int> free_streams_;
  std::vector<int> busy_streams_;  // Oldest launch first.

  size_t queued_ = 0;
  size_t running_ = 0;
  Time last_launch_;
  Time next_close_timing_;
  Duration typical_flight_ = {};
};

}  // namespace gpussl
