#include "batching/common/tuning/tuning_file.h"

#include <map>
#include <stdexcept>
#include <system_error>

#include "batching/common/system/cores.h"
#include "batching/common/system/files.h"
#include "batching/common/system/text.h"

namespace gpussl {
namespace {

constexpr size_t kLargestFile = 64 << 10;

// ForEachNumber visits each number of a Tuning, const or not, with its name in the file.
void ForEachNumber(auto& tuning, const auto& visit) {
  for (int size = 0; size < rsa::kSizes; ++size) {
    const std::string prefix = "rsa" + std::to_string(8 * rsa::ModulusBytes(size));
    auto& each = tuning.rsa[size];
    visit(prefix + ".cpu_ns", each.cpu_ns);
    visit(prefix + ".device_ns", each.device_ns);
    visit(prefix + ".device_per_s", each.device_per_s);
    visit(prefix + ".lowest_batch", each.lowest_batch);
    visit(prefix + ".saturating_batch", each.saturating_batch);
    visit(prefix + ".throughput_from", each.throughput_from);
    visit(prefix + ".wide_from", each.wide_from);
  }
  for (auto* each : {&tuning.aes, &tuning.hmac}) {
    const std::string prefix = each == &tuning.aes ? "aes" : "hmac";
    visit(prefix + ".cpu_mb_per_s", each->cpu_mb_per_s);
    visit(prefix + ".device_mb_per_s", each->device_mb_per_s);
    visit(prefix + ".lowest_batch", each->lowest_batch);
    visit(prefix + ".saturating_batch", each->saturating_batch);
  }
}

class Entries {
 public:
  explicit Entries(std::string_view text) {
    int number = 0;
    ForEachPart(WithoutByteOrderMark(text), '\n', [&](std::string_view line) {
      const std::string where = "line " + std::to_string(++number);
      line = Trim(line);
      if (line.empty() || line.starts_with('#')) return;
      const size_t equals = std::min(line.find('='), line.size());
      const std::string_view value = Trim(line.substr(std::min(equals + 1, line.size())));
      if (!left_.try_emplace(Fold(line.substr(0, equals)), where, Unquote(value)).second) {
        repeated_ = where;
      }
    });
  }

  [[nodiscard]] bool Has(const std::string& name) const { return left_.contains(name); }
  std::string Text(const std::string& name) { return Take(name).second; }

  uint32_t Number(const std::string& name) {
    const auto [where, value] = Take(name);
    if (const std::optional<uint32_t> number = ParseNumber(value)) return *number;
    throw std::invalid_argument(where + " does not give " + name + " a whole number");
  }

  void ExpectNoMore() const {
    if (!repeated_.empty()) throw std::invalid_argument(repeated_ + " repeats a name");
    if (!left_.empty()) throw std::invalid_argument(left_.begin()->second.first + " is unknown");
  }

 private:
  using Entry = std::pair<std::string, std::string>;  // Where it stands, and its value.

  Entry Take(const std::string& name) {
    auto entry = left_.extract(name);
    if (!entry) throw std::invalid_argument("it has no \"" + name + "\" line");
    return std::move(entry.mapped());
  }

  std::map<std::string, Entry> left_;
  std::string repeated_;
};

}  // namespace

std::string FormatTuning(const TuningFile& file) {
  std::string text = "# Written by gpussl tune. 0 stands for the built-in default.\nversion = " +
                     std::to_string(kTuningVersion) + "\ncpu = \"" + file.cpu + "\"\ngpu = \"" +
                     file.gpu + "\"\n";
  ForEachNumber(file.tuning, [&](const std::string& name, uint32_t value) {
    text += name + " = " + std::to_string(value) + "\n";
  });
  return text + "end\n";
}

TuningFile ParseTuning(std::string_view text) {
  Entries entries(text);
  if (const uint32_t version = entries.Number("version"); version != kTuningVersion) {
    throw std::invalid_argument("it has version " + std::to_string(version) +
                                " and this release reads " + std::to_string(kTuningVersion));
  }
  TuningFile file;
  if (entries.Has("cpu")) file.cpu = entries.Text("cpu");
  if (entries.Has("gpu")) file.gpu = entries.Text("gpu");
  ForEachNumber(file.tuning, [&](const std::string& name, uint32_t& value) {
    value = entries.Has(name) ? entries.Number(name) : 0;
  });
  entries.Text("end");  // Shows that the last number is whole.
  entries.ExpectNoMore();
  return file;
}

TuningInUse LoadTuning(const std::string& path, const std::string& gpu) {
  const auto defaults = [](const std::string& why) {
    return TuningInUse{.source = "built-in defaults, since " + why + "; run gpussl tune"};
  };
  if (path.empty()) return {.source = "built-in defaults, since tuning is set to none"};
  try {
    const TuningFile file = ParseTuning(ReadFile(path, kLargestFile));
    if (!file.gpu.empty() && Fold(file.gpu) != Fold(gpu))
      return defaults(path + " was made with another GPU");
    if (!file.cpu.empty() && Fold(file.cpu) != Fold(ProcessorName())) {
      return defaults(path + " was made with another processor");
    }
    return {file.tuning, path};
  } catch (const std::system_error& error) {
    return defaults(path + " cannot be read (" + error.code().message() + ")");
  } catch (const std::invalid_argument& error) {
    return defaults(path + " is damaged (" + error.what() + ")");
  }
}

}  // namespace gpussl
