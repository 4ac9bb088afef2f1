// `gpussl enable` and `gpussl disable`.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "batching/commands/cli/editor.h"
#include "batching/commands/cli/loaded.h"
#include "batching/commands/cli/options.h"
#include "batching/commands/cli/why_not_loaded.h"
#include "batching/common/system/files.h"

namespace gpussl::cli {
namespace {

namespace fs = std::filesystem;

// The module that was built or installed with this command comes first.
std::string FindModule() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path usual = OPENSSL_info(OPENSSL_INFO_MODULES_DIR);
  for (const fs::path& folder : {here, here.parent_path() / GPUSSL_OWN_MODULES_DIR}) {
    if (fs::exists(folder / "gpussl.so")) return folder / "gpussl.so";
  }
  return usual / "gpussl.so";
}

// Try loads a file as a program would, and throws unless that gives what was asked for.
void Try(const std::string& path, bool enabled) {
  const Loaded loaded(path);
  if (enabled && loaded.provider() == nullptr) throw std::invalid_argument(WhyNotLoaded(path));
  if (!loaded.is_whole()) {
    throw std::invalid_argument("OpenSSL refuses the result: " + TakeOpenSslErrors());
  }
  if (!enabled) {
    if (loaded.provider() != nullptr) {
      throw std::invalid_argument("other lines enable gpussl too; remove them");
    }
    return;
  }
  if (const auto problems = loaded.Lines("problems"); !problems.empty()) {
    throw std::invalid_argument(problems[0]);
  }
  if (!loaded.RoutesToGpussl()) throw std::invalid_argument("RSA would not be routed to gpussl");
}

void ShowChange(std::string_view before, std::string_view after) {
  const bool adds = after.size() > before.size();
  const std::string_view longer = adds ? after : before;
  const size_t start = std::min(longer.find("# BEGIN gpussl"), longer.size());
  const size_t length = longer.size() - std::min(before.size(), after.size());
  ForEachPart(Trim(longer.substr(start, length - 1)), '\n', [adds](std::string_view line) {
    std::cout << (adds ? "+ " : "- ") << Trim(line) << '\n';
  });
}

void Edit(const std::string& path, const std::optional<std::string>& module, bool dry_run) {
  const char* const state = module ? "enabled" : "disabled";
  const std::string before = ReadConfiguration(path);
  const std::optional<std::string> after =
      module ? WithGpusslBlock(before, *module) : WithoutGpusslBlock(before);
  if (!after) {
    std::cout << "gpussl is already " << state << " in " << path << '\n';
    return;
  }
  // A dry run needs no right to write beside the file.
  const std::string scratch =
      fs::temp_directory_path() / ("gpussl-trial-" + std::to_string(getpid()));
  Replacement replacement(dry_run ? scratch : path, 0600);
  replacement.VanishOnSignals();
  replacement.Write(*after);
  Try(replacement.temporary_path(), module.has_value());
  if (dry_run) return ShowChange(before, *after);

  const std::string backup_path = fs::canonical(path).string() + ".gpussl-backup";
  Replacement backup(backup_path, static_cast<mode_t>(fs::status(path).permissions()));
  backup.Write(before);
  backup.Commit();
  replacement.Commit();
  std::cout << "gpussl is " << state << " in " << path << " for programs that start from now on.\n"
            << "The file as it was is in " << backup_path << '\n';
}

int Run(Arguments arguments, bool enable) {
  std::string path = UsualConfiguration();
  std::optional<std::string> module;
  bool dry_run = false;
  std::vector<Option> options = {{"config", [&](const std::string& file) { path = file; }},
                                 {"dry-run", &dry_run}};
  if (enable) {
    module = FindModule();
    options.push_back({"module", [&](const std::string& file) { module = fs::absolute(file); }});
  }
  ParseOptions(arguments, options);
  try {
    if (enable && std::ifstream("/proc/sys/crypto/fips_enabled").get() == '1') {
      throw std::invalid_argument(
          "this host runs in FIPS mode, and gpussl is not a validated module");
    }
    Edit(path, module, dry_run);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(path + " is unchanged: " + error.what());
  }
  return 0;
}

}  // namespace

int Enable(Arguments arguments) { return Run(arguments, /*enable=*/true); }
int Disable(Arguments arguments) { return Run(arguments, /*enable=*/false); }

}  // namespace gpussl::cli
