// `gpussl enable` and `gpussl disable`.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "batching/commands/cli/editor.h"
#include "batching/commands/cli/loaded.h"
#include "batching/commands/cli/options.h"
#include "batching/commands/cli/rivals.h"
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

// A Draft is the file's next text, where OpenSSL can load it.
class Draft {
 public:
  // A dry run needs no right to write beside the file.
  Draft(const std::string& path, const std::string& text, bool dry_run)
      : text_(text),
        file_(dry_run ? (fs::temp_directory_path() / ("gpussl-trial-" + std::to_string(getpid())))
                            .string()
                      : path,
              0600) {
    file_.VanishOnSignals();
    file_.Write(text);
  }

  // These load it as a program would, and throw unless that gives what was asked for.
  void TryEnabled(const char* root) const {
    const Loaded loaded(file_.temporary_path(), root);
    if (loaded.provider() == nullptr) {
      throw std::invalid_argument(WhyNotLoaded(file_.temporary_path()));
    }
    if (const auto rival = DescribeRival(Configuration(text_), root, loaded)) {
      throw std::invalid_argument("it activates " + *rival +
                                  ", and gpussl must not take its place. Enable gpussl in a file "
                                  "without it, and give that to servers as OPENSSL_CONF");
    }
    ExpectWhole(loaded);
    if (const auto problems = loaded.Lines("problems"); !problems.empty()) {
      throw std::invalid_argument(problems[0]);
    }
    if (!loaded.RoutesToGpussl()) throw std::invalid_argument("RSA would not be routed to gpussl");
  }
  void TryDisabled() const {
    const Loaded loaded(file_.temporary_path());
    ExpectWhole(loaded);
    if (loaded.provider() != nullptr) {
      throw std::invalid_argument("other lines enable gpussl too; remove them");
    }
  }

 private:
  static void ExpectWhole(const Loaded& loaded) {
    if (loaded.is_whole()) return;
    throw std::invalid_argument("OpenSSL refuses the result: " + TakeOpenSslErrors());
  }

  const std::string& text_;
  Replacement file_;
};

std::string Enabled(const std::string& path, std::string text, const std::string& module,
                    bool dry_run) {
  const auto enable_from = [&](const char* root) {
    const std::optional<std::string> next = WithGpusslBlock(text, module, root);
    if (!next) return;
    Draft(path, *next, dry_run).TryEnabled(root);
    text = *next;
  };
  enable_from(kUsualRoot);
  const Configuration file(text);
  try {
    enable_from(kNodeRoot);
    if (file.Follow({kNodeRoot}) && !file.Follow({kNodeRoot, "providers"})) {
      std::cout << "The section that the file's own nodejs_conf names gains a line for providers. "
                   "Node.js 16 and earlier do not start with that.\n";
    }
  } catch (const std::invalid_argument& error) {
    std::cout << "Node.js is left as the file's own nodejs_conf has it: " << error.what() << '\n';
  }
  return text;
}

std::string Disabled(const std::string& path, const std::string& text, bool dry_run) {
  const std::optional<std::string> next = WithoutGpusslBlock(text);
  if (next) Draft(path, *next, dry_run).TryDisabled();
  return next.value_or(text);
}

void ShowBlock(const char* sign, std::string_view text) {
  const std::string_view block = Trim(GpusslBlockIn(text));
  if (block.empty()) return;
  ForEachPart(block, '\n', [&](std::string_view line) { std::cout << sign << Trim(line) << '\n'; });
}

void Edit(const std::string& path, const std::optional<std::string>& module, bool dry_run) {
  const char* const state = module ? "enabled" : "disabled";
  const std::string before = ReadConfiguration(path);
  const std::string after =
      module ? Enabled(path, before, *module, dry_run) : Disabled(path, before, dry_run);
  if (after == before) {
    std::cout << "gpussl is already " << state << " in " << path << '\n';
    return;
  }
  if (dry_run) {
    ShowBlock("- ", before);
    return ShowBlock("+ ", after);
  }

  Replacement replacement(path, 0600);
  replacement.VanishOnSignals();
  replacement.Write(after);
  const std::string backup_path = fs::canonical(path).string() + ".gpussl-backup";
  Replacement backup(backup_path, static_cast<mode_t>(fs::status(path).permissions()));
  backup.Write(before);
  backup.Commit();
  replacement.Commit();
  if (module && HasOutdatedBlock(before)) {
    std::cout << "gpussl's block is brought up to date, and keeps its settings.\n";
  }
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
