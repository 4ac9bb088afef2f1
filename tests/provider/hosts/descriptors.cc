// Programs that close descriptors, run out of them, and look at what a call has left behind.
#include <fcntl.h>
#include <openssl/err.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>

#include "tests/provider/hosts/host.h"
#include "tests/support/callers.h"

namespace gpussl::test::host {
namespace {

// An eventfd has the same inode as gpussl's doorbell and alarms, and a file shows any write.
void CloseEverything() {
  const Signer signer;
  for (const bool files : {true, false}) {
    signer.SignOnDevice();
    std::optional<Job> job(std::in_place, [&] { signer.Sign(); });
    if (!job->Step()) job->Finish();
    closefrom(STDERR_FILENO + 1);
    std::vector<int> own(12);
    for (int& fd : own) fd = files ? memfd_create("own", 0) : eventfd(0, EFD_NONBLOCK);
    const auto expect_untouched = [&] {
      for (const int fd : own) {
        uint64_t content = 0;
        const ssize_t got = files ? pread(fd, &content, 8, 0) : read(fd, &content, 8);
        Require(files ? got == 0 : got < 0 && errno == EAGAIN, "leaving the program's files alone");
      }
    };
    InChild(expect_untouched);
    if (!job->Step()) job->Finish();
    job.reset();
    signer.SignOnDevice();
    expect_untouched();
  }
}

void RunOutOfDescriptors() {
  const Signer signer;
  {
    const DescriptorLimit none(STDERR_FILENO + 1);
    signer.Sign();
  }
  signer.SignOnDevice();
}

void LookAtWhatIsLeft() {
  const Signer signer;
  const Bytes ciphertext = signer.party.Encrypt({1}).output;
  const std::function<void()> operations[] = {
      EncryptRecord, AuthenticateRecord, [&] { signer.Sign(); },
      [&] { Require(signer.party.Decrypt(ciphertext) == Observed{1, {1}}, "decrypting"); }};
  RandomBytes(1);  // Seeding clears errno.
  for (const auto& operation : operations) {
    errno = EDOM;
    operation();
    Require(errno == EDOM, "leaving errno");
    Require(ERR_peek_error() == 0, "leaving no error");
  }
}

// The stats file is opened with the provider, and is a pipe that loses its reader before the exit.
void BreakThePipe() {
  const int reader = open(std::getenv("PIPE"), O_RDONLY | O_NONBLOCK);
  Signer().Sign();
  Require(close(reader) == 0, "closing the pipe");
}

void ForbidLargerFiles() {
  Signer().Sign();
  const rlimit none = {};
  Require(setrlimit(RLIMIT_FSIZE, &none) == 0, "setting the limit");
}

}  // namespace

Scenarios DescriptorScenarios() {
  return {{"close-all", CloseEverything},
          {"shortage", RunOutOfDescriptors},
          {"left-behind", LookAtWhatIsLeft},
          {"broken-pipe", BreakThePipe},
          {"file-limit", ForbidLargerFiles}};
}

}  // namespace gpussl::test::host
