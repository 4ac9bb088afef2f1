// A lane is a thread that takes messages from the queue through one stream of a device: it stages
// them, launches them, sleeps, and collects them. What the device cannot do goes to the CPU.
#pragma once

#include "batching/payloads/queue.h"

namespace gpussl::payloads {

// ServeLane is the body of a group's thread of that number. It returns when the queue closes.
void ServeLane(Queue& queue, LaneGroup& group, size_t number);

}  // namespace gpussl::payloads
