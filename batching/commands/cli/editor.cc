#include "batching/commands/cli/editor.h"

#include <stdexcept>

#include "batching/commands/cli/configuration.h"
#include "batching/common/system/text.h"

namespace gpussl::cli {
namespace {

constexpr std::string_view kBegin = "# BEGIN gpussl: gpussl disable removes these lines";
constexpr std::string_view kEnd = "# END gpussl";

bool IsOn(const std::optional<std::string>& value) {
  const std::string word = Fold(value.value_or("no"));
  return word != "0" && word != "no" && word != "n" && word != "false" && word != "off";
}

bool Activates(const Configuration& file, const char* provider) {
  return IsOn(file.Follow({"openssl_conf", "providers", provider, "activate"}));
}

std::string Quoted(std::string_view value) {
  std::string quoted = "\"";
  for (const char c : value) {
    if (c == '\n' || c == '\r') throw std::invalid_argument("a value holds a line break");
    quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  }
  return quoted + '"';
}

// PropertiesFor adds the preference for gpussl to the file's own default properties.
std::string PropertiesFor(const Configuration& file) {
  const std::string own =
      file.Follow({"openssl_conf", "alg_section", "default_properties"}).value_or("");
  bool fips =
      Activates(file, "fips") || IsOn(file.Follow({"openssl_conf", "alg_section", "fips_mode"}));
  bool prefers_gpussl = false;
  ForEachPart(Fold(own), ',', [&](std::string_view part) {
    std::string clause(part);
    std::erase_if(clause,
                  [](char c) { return std::string_view(" \t?'\"").find(c) != std::string::npos; });
    fips = fips || clause == "fips" || clause == "fips=yes";
    prefers_gpussl = prefers_gpussl || clause == "provider=gpussl";
    if (clause != "provider=gpussl" &&
        (clause.starts_with("provider=") || clause.starts_with("provider!="))) {
      throw std::invalid_argument("its default_properties already choose a provider (" + own +
                                  "), and OpenSSL allows one such clause");
    }
  });
  if (fips) {
    throw std::invalid_argument("it turns FIPS on, and gpussl is not a validated module");
  }
  return prefers_gpussl ? own : own + (Trim(own).empty() ? "" : ",") + "?provider=gpussl";
}

// LastSection is the one in which lines at the end of the text would land.
std::string LastSection(std::string_view text) {
  const Configuration probed(std::string(text) + "\n\ngpussl_probe = 1\n");
  for (const std::string& section : probed.Sections()) {
    if (probed.Value(section, "gpussl_probe")) return section;
  }
  return "default";
}

class Block {
 public:
  Block(const Configuration& file, std::string_view line_end) : file_(file), line_end_(line_end) {}

  void Line(std::string_view line) { text_.append(line_end_).append(line); }
  void Set(const std::string& section, const std::string& name, const std::string& value) {
    Open(section);
    Line(name + " = " + value);
  }
  void Open(const std::string& section) {
    if (std::exchange(section_, section) != section) Line("[" + section + "]");
  }
  // Linked returns the section that a name leads to, after linking a new one if there is none.
  std::string Linked(const std::string& section, const std::string& name) {
    if (const std::optional<std::string> there = file_.Value(section, name)) return *there;
    Set(section, name, "gpussl_" + name);
    return "gpussl_" + name;
  }
  [[nodiscard]] std::string Finish() const { return text_ + std::string(line_end_); }

 private:
  const Configuration& file_;
  const std::string_view line_end_;
  std::string text_, section_;
};

}  // namespace

std::optional<std::string> WithGpusslBlock(std::string_view text, const std::string& module) {
  const Configuration file(text);
  const std::string properties = PropertiesFor(file);
  const bool routed =
      properties == file.Follow({"openssl_conf", "alg_section", "default_properties"});
  if (routed && Activates(file, "gpussl") && Activates(file, "default")) return std::nullopt;
  if (text.find(kBegin) != std::string_view::npos) {
    throw std::invalid_argument(
        "gpussl's lines in it have been changed or overridden; run gpussl disable first");
  }

  Block block(file, text.find("\r\n") != std::string_view::npos ? "\r\n" : "\n");
  block.Line(kBegin);
  const std::string init = block.Linked("default", "openssl_conf");
  const std::string providers = block.Linked(init, "providers");
  const std::string algorithms = block.Linked(init, "alg_section");
  const std::string stock = block.Linked(providers, "default");
  const std::string ours = block.Linked(providers, "gpussl");
  // OpenSSL activates the default provider by itself only while no other is active.
  block.Set(stock, "activate", "1");
  block.Set(algorithms, "default_properties", Quoted(properties));
  if (!file.Value(ours, "module")) block.Set(ours, "module", Quoted(module));
  block.Set(ours, "activate", "1");
  block.Line("# gpussl's settings go here.");
  block.Open(LastSection(text));
  block.Line(kEnd);
  return std::string(text) + block.Finish();
}

std::optional<std::string> WithoutGpusslBlock(std::string_view text) {
  size_t begin = text.find(kBegin);
  if (begin == std::string_view::npos) {
    if (!Activates(Configuration(text), "gpussl")) return std::nullopt;
    throw std::invalid_argument(
        "gpussl was enabled there by hand; remove its lines, or set offload = never");
  }
  const size_t mark = text.find(kEnd, begin);
  if (mark == std::string_view::npos) {
    throw std::invalid_argument("the line \"" + std::string(kEnd) + "\" is missing");
  }
  const size_t end = std::min(text.find('\n', mark), text.size() - 1) + 1;

  // The block starts with a line end of its own, unless lines that were added after it need that.
  const std::string_view line_end =
      text.substr(begin + kBegin.size()).starts_with('\r') ? "\r\n" : "\n";
  if (const std::string_view before = text.substr(0, begin); before.ends_with(line_end)) {
    const std::string_view original = before.substr(0, begin - line_end.size());
    if (end == text.size() || original.empty() || original.ends_with('\n')) begin = original.size();
  }
  return std::string(text.substr(0, begin)).append(text.substr(end));
}

}  // namespace gpussl::cli
