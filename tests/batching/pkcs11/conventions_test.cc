// What the standard asks of every module, and what a guest owes its program.
#include <openssl/err.h>

#include <thread>

#include "tests/batching/pkcs11/token_fixture.h"
#include "tests/support/waiting.h"

namespace gpussl::test {
namespace {

using testing::IsSubstring;

struct Interface {
  const char* name;
  CK_FUNCTION_LIST* functions;
  CK_FLAGS flags;
};
using GetInterfaceList = CK_RV (*)(Interface*, CK_ULONG*);
using GetInterface = CK_RV (*)(const char*, const CK_VERSION*, Interface**, CK_FLAGS);

class Pkcs11ConventionsTest : public testing::Test, public TokenFixture {
 protected:
  void StartWithAKey(SettingMap variables = {}) {
    expected_ = {CKR_OK, SignWhole(Hold("ed", "ED25519"), message_).output};
    Start(std::move(variables));
    key_ = Find("ed");
  }
  [[nodiscard]] bool Signs() const { return Sign(key_, eddsa_, message_) == expected_; }

  // WhyNoToken returns the slot's description.
  [[nodiscard]] std::string WhyNoToken() const {
    CK_ULONG slots = 9;
    CK_SLOT_INFO info = {};
    CK_SESSION_HANDLE session = 0;
    EXPECT_EQ(module_->C_GetSlotList(CK_TRUE, nullptr, &slots), CKR_OK);
    EXPECT_EQ(module_->C_GetSlotInfo(0, &info), CKR_OK);
    EXPECT_EQ(slots + (info.flags & CKF_TOKEN_PRESENT), 0U);
    EXPECT_EQ(module_->C_OpenSession(0, CKF_SERIAL_SESSION, nullptr, nullptr, &session),
              CKR_TOKEN_NOT_PRESENT);
    return {std::begin(info.slotDescription), std::end(info.slotDescription)};
  }

  CK_MECHANISM eddsa_ = {CKM_EDDSA};
  Bytes message_ = {1, 2, 3};
  Result expected_;
  CK_OBJECT_HANDLE key_ = 0;
};

TEST_F(Pkcs11ConventionsTest, InitializingAndFinalizing) {
  CK_INFO info = {};
  EXPECT_EQ(module_->C_GetInfo(&info), CKR_CRYPTOKI_NOT_INITIALIZED);
  EXPECT_EQ(module_->C_Finalize(nullptr), CKR_CRYPTOKI_NOT_INITIALIZED);
  const auto with_mutex = [](void*) { return CKR_OK; };
  CK_C_INITIALIZE_ARGS given = {.pReserved = &info};
  EXPECT_EQ(module_->C_Initialize(&given), CKR_ARGUMENTS_BAD);
  given = {nullptr, with_mutex, with_mutex, with_mutex};
  EXPECT_EQ(module_->C_Initialize(&given), CKR_ARGUMENTS_BAD);
  given.CreateMutex = [](void**) { return CKR_OK; };
  EXPECT_EQ(module_->C_Initialize(&given), CKR_CANT_LOCK);

  StartWithAKey();
  given.flags = CKF_OS_LOCKING_OK | CKF_LIBRARY_CANT_CREATE_OS_THREADS;
  EXPECT_EQ(module_->C_Initialize(&given), CKR_CRYPTOKI_ALREADY_INITIALIZED);
  EXPECT_EQ(module_->C_Finalize(&info), CKR_ARGUMENTS_BAD);
  EXPECT_EQ(module_->C_Finalize(nullptr), CKR_OK);
  EXPECT_EQ(module_->C_Initialize(&given), CKR_OK);
  const CK_SESSION_HANDLE earlier = std::exchange(session_, module_.Open());
  EXPECT_EQ(module_->C_CloseSession(earlier), CKR_SESSION_HANDLE_INVALID);
  EXPECT_TRUE(Signs());
}

TEST_F(Pkcs11ConventionsTest, BothVersionsAreOffered) {
  const auto list = module_.Symbol<GetInterfaceList>("C_GetInterfaceList");
  const auto get = module_.Symbol<GetInterface>("C_GetInterface");
  Interface all[2] = {};
  CK_ULONG length = 1;
  EXPECT_EQ(list(all, &length), CKR_BUFFER_TOO_SMALL);
  ASSERT_EQ(list(all, &length), CKR_OK);
  EXPECT_EQ(all[1].functions, module_.operator->());
  Interface* found = nullptr;
  const CK_VERSION absent = {3, 1}, second = {2, 40};
  EXPECT_EQ(get("another", nullptr, &found, 0), CKR_ARGUMENTS_BAD);
  EXPECT_EQ(get(nullptr, &absent, &found, 0), CKR_ARGUMENTS_BAD);
  EXPECT_EQ(get(nullptr, nullptr, &found, /*CKF_INTERFACE_FORK_SAFE*/ 1), CKR_ARGUMENTS_BAD);
  ASSERT_EQ(get("PKCS 11", &second, &found, 0), CKR_OK);
  EXPECT_EQ(found->functions, all[1].functions);
  ASSERT_EQ(get(nullptr, nullptr, &found, 0), CKR_OK);

  struct Version3 {
    CK_FUNCTION_LIST earlier;
    GetInterfaceList list;
    GetInterface get;
    CK_RV (*login_user)(CK_SESSION_HANDLE, CK_USER_TYPE, CK_BYTE*, CK_ULONG, CK_BYTE*, CK_ULONG);
    CK_RV (*cancel)(CK_SESSION_HANDLE, CK_FLAGS);
    CK_RV (*of_messages[20])(CK_SESSION_HANDLE);
  };
  const auto& third = *reinterpret_cast<const Version3*>(found->functions);
  StartWithAKey();
  CK_INFO info = {};
  EXPECT_EQ(third.earlier.C_GetInfo(&info), CKR_OK);
  EXPECT_EQ(info.cryptokiVersion.major, 3);
  EXPECT_EQ(third.get, get);
  EXPECT_EQ(third.login_user(session_, CKU_USER, nullptr, 0, nullptr, 0), CKR_OK);
  EXPECT_EQ(third.of_messages[19](session_), CKR_FUNCTION_NOT_SUPPORTED);
  EXPECT_EQ(module_->C_SignInit(session_, &eddsa_, key_), CKR_OK);
  EXPECT_EQ(module_->C_SignInit(session_, nullptr, 0), CKR_ARGUMENTS_BAD);
  EXPECT_EQ(third.earlier.C_SignInit(session_, nullptr, 0), CKR_OK);
  EXPECT_EQ(module_->C_SignInit(session_, &eddsa_, key_), CKR_OK);
  EXPECT_EQ(third.cancel(session_, CKF_SIGN), CKR_OK);
  EXPECT_TRUE(Signs());
}

TEST_F(Pkcs11ConventionsTest, AnyPinWillDoAndNothingCanBeWritten) {
  StartWithAKey();
  const CK_SESSION_HANDLE writing = module_.Open(0, CKF_RW_SESSION);
  const auto state_of = [this](CK_SESSION_HANDLE session) {
    CK_SESSION_INFO info = {};
    EXPECT_EQ(module_->C_GetSessionInfo(session, &info), CKR_OK);
    return info.state;
  };
  CK_TOKEN_INFO token = {};
  EXPECT_EQ(module_->C_GetTokenInfo(0, &token), CKR_OK);
  EXPECT_EQ(token.flags & (CKF_WRITE_PROTECTED | CKF_LOGIN_REQUIRED), CKF_WRITE_PROTECTED);
  EXPECT_EQ(std::pair(token.ulSessionCount, token.ulRwSessionCount), std::pair(2UL, 1UL));
  EXPECT_EQ(module_->C_Logout(session_), CKR_USER_NOT_LOGGED_IN);
  EXPECT_EQ(module_->C_Login(session_, CKU_SO, nullptr, 0), CKR_USER_TYPE_INVALID);
  EXPECT_EQ(module_->C_Login(session_, CKU_USER, message_.data(), 3), CKR_OK);
  EXPECT_EQ(module_->C_Login(writing, CKU_USER, nullptr, 0), CKR_USER_ALREADY_LOGGED_IN);
  EXPECT_EQ(state_of(session_), CKS_RO_USER_FUNCTIONS);
  EXPECT_EQ(state_of(writing), CKS_RW_USER_FUNCTIONS);

  CK_ATTRIBUTE label = {CKA_LABEL, message_.data(), 3};
  EXPECT_EQ(module_->C_SetAttributeValue(writing, key_, &label, 1), CKR_TOKEN_WRITE_PROTECTED);
  EXPECT_EQ(module_->C_DestroyObject(writing, key_), CKR_TOKEN_WRITE_PROTECTED);
  EXPECT_EQ(module_->C_GenerateRandom(writing, message_.data(), 3), CKR_RANDOM_NO_RNG);
  EXPECT_EQ(module_->C_VerifyInit(writing, &eddsa_, key_), CKR_FUNCTION_NOT_SUPPORTED);
  EXPECT_EQ(module_->C_CloseAllSessions(0), CKR_OK);
  EXPECT_EQ(state_of(session_ = module_.Open()), CKS_RO_PUBLIC_SESSION);
  EXPECT_TRUE(Signs());
}

TEST_F(Pkcs11ConventionsTest, EachAttributeOfATemplateGetsItsOwnAnswer) {
  StartWithAKey();
  char room[3][8] = {};
  CK_ATTRIBUTE wanted[] = {{CKA_VALUE, room[0], 8},
                           {CKA_MODULUS},
                           {CKA_ID, room[1], 8},
                           {CKA_ID},
                           {CKA_LABEL, room[2], 8}};
  EXPECT_EQ(module_->C_GetAttributeValue(session_, key_, wanted, 5), CKR_ATTRIBUTE_SENSITIVE);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(wanted[i].ulValueLen, CK_UNAVAILABLE_INFORMATION);
  EXPECT_EQ(wanted[3].ulValueLen, 20U);
  EXPECT_EQ(wanted[4].ulValueLen, 2U);
  EXPECT_EQ(std::string(room[0]) + room[1] + room[2], "ed");
}

TEST_F(Pkcs11ConventionsTest, APlaintextNeedsOnlyItsOwnLength) {
  Bytes ciphertext = Hold("rsa", "RSA").Encrypt(message_).output;
  Start();
  CK_MECHANISM mechanism = {CKM_RSA_PKCS};
  ASSERT_EQ(module_->C_DecryptInit(session_, &mechanism, Find("rsa")), CKR_OK);
  Bytes output(3);
  CK_ULONG length = 2;
  for (const CK_RV code : {CKR_BUFFER_TOO_SMALL, CKR_OK, CKR_OPERATION_NOT_INITIALIZED}) {
    EXPECT_EQ(module_->C_Decrypt(session_, ciphertext.data(), 256, output.data(), &length), code);
    EXPECT_EQ(length, 3U);
    EXPECT_EQ(output, code == CKR_BUFFER_TOO_SMALL ? Bytes(3) : message_);
  }
}

TEST_F(Pkcs11ConventionsTest, ThreadsSignWhileKeysChangeAndTheDaemonRestarts) {
  StartWithAKey();
  std::atomic<int> done = 0, wrong = 0;
  const auto work = [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
      const CK_SESSION_HANDLE session = module_.Open();
      Bytes output(64);
      CK_ULONG length = 64;
      module_->C_SignInit(session, &eddsa_, module_.Find(session, "ed"));
      module_->C_Sign(session, message_.data(), 3, output.data(), &length);
      ++(output == expected_.output && module_->C_CloseSession(session) == CKR_OK ? done : wrong);
    }
  };
  const auto await_more = [&] {
    for (const int goal = done + 20; done < goal && wrong == 0;) std::this_thread::sleep_for(1ms);
  };
  std::vector<std::jthread> threads(6);
  for (std::jthread& each : threads) each = std::jthread(work);
  for (const int signal : {SIGTERM, SIGKILL}) {
    Hold("other" + std::to_string(signal), "P_256");
    daemon_.Key({"allow", "ed", std::to_string(60000 + signal)});
    await_more();
    daemon_.Signal(signal);
    daemon_.process().Wait();
    daemon_.Start();
    await_more();
  }
  threads.clear();
  EXPECT_EQ(wrong, 0);
  EXPECT_TRUE(Signs());
}

TEST_F(Pkcs11ConventionsTest, MoreCallersThanTheDaemonHasThreadsOutliveIt) {
  constexpr int kCallers = 100;
  StartWithAKey();
  ASSERT_TRUE(Signs());
  daemon_.Pause();
  std::atomic<int> begun = 0, right = 0;
  std::vector<std::jthread> threads(kCallers);
  for (std::jthread& each : threads) {
    each = std::jthread([&] {
      const CK_SESSION_HANDLE session = module_.Open();
      Bytes output(64);
      CK_ULONG length = 64;
      module_->C_SignInit(session, &eddsa_, key_);
      ++begun;
      module_->C_Sign(session, message_.data(), 3, output.data(), &length);
      if (output == expected_.output) ++right;
    });
  }
  EXPECT_TRUE(Eventually([&] { return begun == kCallers; }));
  daemon_.Signal(SIGKILL);
  daemon_.process().Wait();
  daemon_.Start();
  threads.clear();
  EXPECT_EQ(right, kCallers);
}

TEST_F(Pkcs11ConventionsTest, AForkedChildInitializesAgain) {
  StartWithAKey();
  ASSERT_EQ(module_->C_SignInit(session_, &eddsa_, key_), CKR_OK);
  const pid_t child = fork();
  if (child == 0) {
    const CK_SESSION_HANDLE parents = session_;
    if (module_->C_CloseSession(parents) != CKR_CRYPTOKI_NOT_INITIALIZED) _exit(1);
    if (module_->C_Initialize(nullptr) != CKR_OK) _exit(2);
    session_ = module_.Open();
    if (module_->C_CloseSession(parents) != CKR_SESSION_HANDLE_INVALID) _exit(3);
    _exit(Signs() && module_->C_Finalize(nullptr) == CKR_OK ? 0 : 4);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  Bytes output(64);
  CK_ULONG length = 64;
  EXPECT_EQ(module_->C_Sign(session_, message_.data(), 3, output.data(), &length), CKR_OK);
  EXPECT_EQ(output, expected_.output);
}

TEST_F(Pkcs11ConventionsTest, WithNoDaemonTheSlotSaysWhyAndNothingIsPrinted) {
  testing::internal::CaptureStderr();
  // The wait would be a minute, but no daemon has ever made this folder.
  Initialize({{"GPUSSL_SOCKET", daemon_.socket() + "/and/a/path/that/is/far/too/long/to/show"}});
  EXPECT_PRED_FORMAT2(IsSubstring, "/show is not running", WhyNoToken());
  module_->C_Finalize(nullptr);
  Initialize({{"GPUSSL_KEY_WAIT_MS", "soon"}});
  EXPECT_PRED_FORMAT2(IsSubstring, "GPUSSL_KEY_WAIT_MS is wrong", WhyNoToken());
  module_->C_Finalize(nullptr);

  // The provider would mention a wait of over two seconds.
  StartWithAKey({{"GPUSSL_KEY_WAIT_MS", "2100"}});
  daemon_.Signal(SIGKILL);
  daemon_.process().Wait();
  EXPECT_EQ(Sign(key_, eddsa_, message_).code, CKR_DEVICE_ERROR);
  EXPECT_EQ(module_->C_FindObjectsInit(session_, nullptr, 0), CKR_DEVICE_ERROR);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  daemon_.Start();
  EXPECT_TRUE(Eventually([this] { return Signs(); }));
}

TEST_F(Pkcs11ConventionsTest, ItSharesAProcessWithTheProvider) {
  const std::string reference = daemon_.Add("rsa", RawKey::OfSize(2048));
  Start();
  const Context context = Context::With({{"socket", daemon_.socket()}});
  const Party held(context, LoadKeyFile(context, reference));
  const Bytes expected = held.Sign(message_).output;
  ERR_raise(ERR_LIB_USER, 7);
  errno = EDOM;
  EXPECT_EQ(Sign(Find("rsa"), {CKM_RSA_PKCS}, message_), Result(CKR_OK, expected));
  EXPECT_EQ(Encrypt(Find("rsa", CKO_PUBLIC_KEY), {CKM_RSA_X_509}, Bytes(256, 0xff)).code,
            CKR_DATA_INVALID);
  EXPECT_EQ(errno, EDOM);
  EXPECT_EQ(ERR_GET_REASON(ERR_get_error()), 7);
  EXPECT_EQ(ERR_get_error(), 0U);
  module_->C_Finalize(nullptr);
  EXPECT_EQ(held.Sign(message_).output, expected);
  EXPECT_EQ(daemon_.Held("cpu"), 3U);
}

}  // namespace
}  // namespace gpussl::test
