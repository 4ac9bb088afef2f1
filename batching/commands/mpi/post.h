// Packets between ranks. Nothing here waits by spinning, since the cores are for the work.
#pragma once

#include <mpi.h>

#include <list>
#include <optional>

#include "batching/commands/mpi/packet.h"
#include "batching/common/system/clock.h"

namespace gpussl::mpi {

class Post {
 public:
  struct Letter {
    int from;
    Packet packet;
  };

  // A packet of no blocks tells a rank to stop.
  void Send(int to, Packet packet) {
    Transfer& transfer = sending_.emplace_back(Transfer{{to, std::move(packet)}});
    const std::span<uint8_t> bytes = transfer.letter.packet.bytes();
    MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, 0, MPI_COMM_WORLD,
              &transfer.request);
  }

  // Receive returns at once, and moves all transfers along. Packets come in order.
  [[nodiscard]] std::optional<Letter> Receive() {
    std::erase_if(sending_, IsDone);
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &status);
    if (found != 0) {
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      Transfer& transfer = receiving_.emplace_back(Transfer{{status.MPI_SOURCE, Packet(size)}});
      MPI_Irecv(transfer.letter.packet.bytes().data(), size, MPI_BYTE, status.MPI_SOURCE, 0,
                MPI_COMM_WORLD, &transfer.request);
    }
    if (receiving_.empty() || !IsDone(receiving_.front())) return std::nullopt;
    Letter letter = std::move(receiving_.front().letter);
    receiving_.pop_front();
    return letter;
  }

  // nap is how long the caller may sleep before the next Receive.
  [[nodiscard]] Duration nap() const { return sending_.empty() && receiving_.empty() ? 1ms : 50us; }

  void Flush() {
    for (Transfer& transfer : sending_) MPI_Wait(&transfer.request, MPI_STATUS_IGNORE);
    sending_.clear();
  }

 private:
  struct Transfer {
    Letter letter;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool IsDone(Transfer& transfer) {
    int done = 0;
    MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  std::list<Transfer> sending_, receiving_;
};

}  // namespace gpussl::mpi
