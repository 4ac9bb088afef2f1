// Messages for the operator.
#pragma once

#include <string_view>

namespace gpussl {

// Say writes one line to standard error, in one piece.
void Say(std::string_view message);

// SayOnce does so unless this process, or its parent before the fork, has said the same.
void SayOnce(std::string_view message);

}  // namespace gpussl
