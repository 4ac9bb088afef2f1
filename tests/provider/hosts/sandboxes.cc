// Programs with a seccomp filter that kills, in a chroot, or of another user.
#include <dlfcn.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/provider/hosts/host.h"
#include "tests/support/callers.h"

namespace gpussl::test::host {
namespace {

void Confine(std::initializer_list<uint32_t> calls, uint32_t for_those, uint32_t for_others) {
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call : calls) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, for_those));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, for_others));
  const sock_fprog program = {static_cast<uint16_t>(filter.size()), filter.data()};
  Require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "entering the sandbox");
}

// These are what the default provider needs, with malloc, an ASYNC job and this program's output.
void AllowOnlyWhatOpenSslNeeds() {
  LoadConfiguration();
  Confine({SYS_brk, SYS_mmap, SYS_munmap, SYS_futex, SYS_getpid, SYS_getrandom, SYS_rt_sigprocmask,
           SYS_write, SYS_exit_group},
          SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

void UseEveryAlgorithm(const Signer& signer) {
  signer.Sign();
  const Bytes secret(16, 7);
  Require(signer.party.Decrypt(signer.party.Encrypt(secret).output).output == secret, "decrypting");
  EncryptRecord();
  AuthenticateRecord();
}

// Twenty RSA-2048 operations fit in the burst, however quickly they come.
void Quiet() {
  const RawKey& raw = RawKey::OfSize(2048);
  Stats();
  AllowOnlyWhatOpenSslNeeds();
  const Signer signer(raw);
  for (int i = 0; i < 9; ++i) UseEveryAlgorithm(signer);
  Require(Job([&] { UseEveryAlgorithm(signer); }).Step(), "finishing a job without a pause");
}

void BusyUntil(const char* reason) {
  const Signer signer(RawKey::OfSize(1024));
  AllowOnlyWhatOpenSslNeeds();
  while (NumberIn(Stats(), reason) < 1000) {
    Require(Job([&] { UseEveryAlgorithm(signer); }).Step(), "finishing a job without a pause");
  }
}

void BusyWithLibseccomp() {
  Require(dlopen("libseccomp.so.2", RTLD_NOW) != nullptr, "loading libseccomp");
  BusyUntil("sandbox");
}

void ForbidTuning() {
  Confine({SYS_sched_setaffinity, SYS_sched_setattr, SYS_setpriority, SYS_mlock2, SYS_prctl},
          SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
  Signer().Sign();
}

// As Postfix does: the provider is loaded as root, and used in an empty folder without any group.
void SignInAJail() {
  const Signer signer;
  const auto user = static_cast<uid_t>(std::stoul(std::getenv("JAIL_USER")));
  Require(chroot(std::getenv("JAIL")) == 0 && chdir("/") == 0 && setgroups(0, nullptr) == 0 &&
              setgid(user + 1) == 0 && setuid(user) == 0,
          "entering the jail");
  signer.Sign();
}

}  // namespace

Scenarios SandboxScenarios() {
  return {{"quiet", Quiet},
          {"libseccomp", BusyWithLibseccomp},
          {"skipped", [] { BusyUntil("skipped"); }},
          {"no-tuning", ForbidTuning},
          {"jail", SignInAJail}};
}

}  // namespace gpussl::test::host
