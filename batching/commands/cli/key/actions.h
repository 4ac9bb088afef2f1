// The actions of `gpussl key`. Each is like a subcommand, and its `arguments` start with its name.
#pragma once

#include "batching/commands/cli/commands.h"

namespace gpussl::cli {

int AddKeys(Arguments arguments);
int AllowUsers(Arguments arguments);
int CertifyKeys(Arguments arguments);
int DenyUsers(Arguments arguments);
int ExportKey(Arguments arguments);
int GenerateKeys(Arguments arguments);
int ListKeys(Arguments arguments);
int RemoveKeys(Arguments arguments);
int WriteReferences(Arguments arguments);

}  // namespace gpussl::cli
