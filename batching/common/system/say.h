// Text for the operator.
#pragma once

#include <string>
#include <string_view>

namespace gpussl {

// Printable replaces each byte that is not printable ASCII with a question mark. It is for text
// that another process chose.
std::string Printable(std::string_view text);

// WriteWithoutSignals writes `text` in one piece. A broken pipe, or a file that has reached its
// limit, loses the text and does not kill the program.
void WriteWithoutSignals(int fd, std::string_view text);

// NoteStandardError is for a guest. From then on Say keeps out of a file or a connection that has
// merely got the number 2, after the program closed its standard error.
void NoteStandardError();

// KeepSilent is for a guest that may not print at all. From then on Say does nothing.
void KeepSilent();

// Say writes one line to standard error.
void Say(std::string_view message);

// SayOnce does so unless this process, or its parent before the fork, has said the same.
void SayOnce(std::string_view message);

}  // namespace gpussl
