#include "batching/keys/audit.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <filesystem>

#include "batching/common/stats/json_writer.h"
#include "batching/common/system/event_log.h"

namespace gpussl {
namespace {

constexpr int kVersion = 1;
constexpr int kPatienceWithAPipeMs = 1000;

// MembersOf returns an object without its braces.
std::string MembersOf(const JsonWriter& json) {
  const std::string object = json.Finish();
  return object.substr(1, object.size() - 2);
}

std::string BeginningOfALine() {
  timespec now = {};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts = {};
  gmtime_r(&now.tv_sec, &parts);
  std::array<char, 32> seconds = {};
  std::strftime(seconds.data(), seconds.size(), "%FT%T", &parts);
  std::array<char, 96> text = {};
  std::snprintf(text.data(), text.size(), R"({"version": %d, "time": "%s.%06ldZ", )", kVersion,
                seconds.data(), now.tv_nsec / 1000);
  return text.data();
}

// Through EVP, the hash would cost a scheduler's thread several times as much.
void AppendHash(std::span<const uint8_t> bytes, std::string& to) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest = {};
  SHA256_CTX hash;
  SHA256_Init(&hash);
  SHA256_Update(&hash, bytes.data(), bytes.size());
  SHA256_Final(digest.data(), &hash);
  to += InHex(digest);
}

}  // namespace

std::string AuditLines::SubjectOf(const KeyTag& key, const KeyUser& user) {
  JsonWriter json;
  json.Add("key", key.name());
  json.Add("fingerprint", InHex(key.fingerprint));
  if (user.is_remote()) {
    const size_t at = user.remote.rfind('@');
    json.Add("user", user.remote.substr(0, at));
    json.Add("host", user.remote.substr(at + 1));
    return MembersOf(json);
  }
  json.Add("uid", user.uid);
  json.Add("pid", user.pid);
  json.Add("program", user.program);
  return MembersOf(json);
}

void AuditLines::Begin(std::string_view subject, const Request* request) {
  if (text_.empty()) beginning_ = BeginningOfALine();
  text_.append(beginning_).append(subject).append(R"(, "operation": ")");
  if (request == nullptr) {
    text_ += "load";
  } else {
    text_ += request->operation == Operation::kDecrypt ? "decrypt" : "sign";
    text_ += R"(", "input_sha256": ")";
    AppendHash(request->input, text_);
  }
  text_ += R"(", "result": )";
}

void AuditLines::AddUse(std::string_view subject, const Request& request) {
  Begin(subject, &request);
  text_ += "\"done\"}\n";
}

void AuditLines::AddRefusal(std::string_view subject, const Request* request, std::string_view why,
                            uint64_t count) {
  JsonWriter json;
  json.Add("reason", why);
  if (count != 1) json.Add("count", count);
  Begin(subject, request);
  text_.append("\"refused\", ").append(MembersOf(json)).append("}\n");
}

Audit::Audit(const std::string& path) : path_(std::filesystem::absolute(path)), file_(Open()) {}

// A pipe that nobody reads must not hold the daemon up.
Descriptor Audit::Open() const {
  Descriptor file(
      open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640));
  if (!file) ThrowErrno("cannot open the audit file " + path_);
  return file;
}

void Audit::Reopen() try {
  Descriptor fresh = Open();
  const std::lock_guard lock(mutex_);
  file_ = std::move(fresh);
} catch (const std::system_error& error) {
  LogEvent("audit", std::string(error.what()) + "; going on with the file that was open");
}

bool Audit::Write(const AuditLines& lines) {
  if (lines.text().empty()) return true;
  const std::lock_guard lock(mutex_);
  try {
    Append(lines.text());
  } catch (const std::system_error& error) {
    is_failing_ = true;
    LogEvent("audit", std::string(error.what()) + "; no held key works until it can be written");
    return false;
  }
  if (std::exchange(is_failing_, false)) LogEvent("audit", "the audit file can be written again");
  return true;
}

void Audit::Append(std::string_view text) {
  struct stat before = {};
  const auto look = [&] {
    if (fstat(file_.get(), &before) != 0) ThrowErrno("cannot look at the audit file " + path_);
  };
  look();
  // Nobody could read a line in a file that has been deleted.
  if (S_ISREG(before.st_mode) && before.st_nlink == 0) {
    file_ = Open();
    ends_in_a_line_ = false;
    look();
  }
  const bool ended_in_a_line = ends_in_a_line_;
  try {
    if (ends_in_a_line_) WriteAll("\n");
    WriteAll(text);
  } catch (const std::system_error&) {
    if (S_ISREG(before.st_mode) && ftruncate(file_.get(), before.st_size) == 0) {
      ends_in_a_line_ = ended_in_a_line;
    }
    throw;
  }
}

void Audit::WriteAll(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(file_.get(), text.data(), text.size());
    if (count > 0) {
      ends_in_a_line_ = text[count - 1] != '\n';
      text.remove_prefix(count);
      continue;
    }
    pollfd room = {.fd = file_.get(), .events = POLLOUT};
    const bool may_wait = errno == EINTR || (errno == EAGAIN && !is_failing_);
    if (!may_wait || poll(&room, 1, kPatienceWithAPipeMs) == 0) {
      ThrowErrno("cannot write the audit file " + path_);
    }
  }
}

}  // namespace gpussl
