"""gpussl check --pid says where each process's work runs, whether or not it has met the daemon."""

import contextlib
import re
import shutil
import subprocess
import sys

import pytest
from support import (
    BUILD,
    Daemon,
    environment,
    eventually,
    forced,
    make_certificate,
    needs_root,
    run,
)

GPUSSL = BUILD / "gpussl"

# It does what each line of its input says, in the newest process, and answers with that one's pid.
PROGRAM = """
import ctypes, os, sys
crypto = ctypes.CDLL("libcrypto.so.3")
pointer = ctypes.c_void_p
for name in ("BIO_new_file", "PEM_read_bio_PrivateKey", "EVP_PKEY_CTX_new"):
    getattr(crypto, name).restype = pointer
file = pointer(crypto.BIO_new_file(sys.argv[1].encode(), b"r"))
key = pointer(crypto.PEM_read_bio_PrivateKey(file, None, None, None))
context = pointer(crypto.EVP_PKEY_CTX_new(key, None))
assert crypto.EVP_PKEY_sign_init(context) == 1

def sign():
    out, size = ctypes.create_string_buffer(128), ctypes.c_size_t(128)
    assert crypto.EVP_PKEY_sign(context, out, ctypes.byref(size), b"x", ctypes.c_size_t(1)) == 1

def fork():
    if os.fork():
        sys.exit(os.wait()[1])

for line in sys.stdin:
    exec(line)
    print(os.getpid(), flush=True)
"""
# As a user's own processes may be closed to that user, where Yama restricts ptrace.
pytestmark = needs_root


class Program:
    def __init__(self, process):
        self.process = process
        self.pid = self.do("pass")

    def do(self, line):
        print(line, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def check(self, *options, command=GPUSSL, user=None):
        return run(command, "check", "--pid", self.pid, *options, user=user)

    def verdicts(self, *options, **how):
        """Returns each process's line by its pid, and the status under --require-device."""
        result = self.check(*options, **how)
        assert result.returncode == 0, result.stdout + result.stderr
        lines = {
            int(found[1]): line
            for line in result.stdout.splitlines()
            if (found := re.search(r"\(pid (\d+)\)", line))
        }
        return lines, self.check("--require-device", *options, **how).returncode


@pytest.fixture
def start(folder):
    key = make_certificate(folder / "key.pem", "x", 1024)
    # The system's Python, since another may carry an OpenSSL of its own.
    python = shutil.which("python3", path="/usr/bin") or sys.executable
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:

        def start(key=key, **variables):
            variables = environment(**forced("emulator", **variables))
            process = subprocess.Popen([python, "-c", PROGRAM, key], env=variables, **pipes)
            return Program(stack.enter_context(process))

        yield start


@pytest.fixture
def daemon(folder):
    daemon = Daemon(folder / "gpussl.sock", "emulator")
    daemon.start()
    yield daemon
    daemon.kill()


def test_a_process_without_the_provider_fails(start):
    result = start(OPENSSL_CONF="/dev/null").check()
    assert result.returncode == 1 and "has not loaded gpussl. Run gpussl check" in result.stdout


def test_an_unused_provider_is_not_called_ok(start):
    program = start()
    lines, status = program.verdicts()
    assert "no sign of use" in lines[program.pid] and status == 1
    assert not re.search(r"\bok\b", program.check().stdout)


@pytest.mark.parametrize(
    ("variables", "reasons"),
    [
        ({"GPUSSL_OFFLOAD": "never"}, "never"),
        ({"GPUSSL_OFFLOAD": "auto"}, "low_load|measuring"),
        ({"GPUSSL_DEVICE": 99}, "no_device"),
    ],
)
def test_work_on_the_cpu_has_its_reason(start, variables, reasons):
    program = start(**variables)
    program.do("sign()")
    lines, status = program.verdicts()
    assert re.match(
        rf"note .* is on the CPU, because .*\(({reasons})\): 0 of 1", lines[program.pid]
    )
    assert status == 1


def test_each_member_of_a_family_has_its_own_line(start, daemon):
    program = start(GPUSSL_SOCKET=daemon.socket)
    child = program.do("fork(); sign(); sign()")
    grandchild = program.do("fork()")
    lines, status = program.verdicts()
    assert "no sign of use" in lines[program.pid] and "no sign of use" in lines[grandchild]
    assert re.match("ok .* is offloading: 2 of 2 RSA", lines[child])
    assert (status, daemon.operations()) == (0, 2)


def test_ecdsa_counts_as_rsa_does(start, folder):
    key = folder / "p384.pem"
    run("openssl", "ecparam", "-name", "secp384r1", "-genkey", "-noout", "-out", key)
    program = start(key)
    program.do("sign()")
    lines, status = program.verdicts()
    assert "is offloading: 1 of 1 ECDSA" in lines[program.pid] and status == 0


def test_a_jailed_process_that_drives_the_device_itself(start, folder):
    program = start()
    program.do(f"sign(); os.chroot('{folder}'); os.setuid(64001); sign()")
    lines, status = program.verdicts()
    assert "is offloading: 2 of 2" in lines[program.pid] and status == 0


def test_a_process_that_has_stopped_offloading_is_on_the_cpu(start, daemon):
    program = start(GPUSSL_SOCKET=daemon.socket, GPUSSL_DEVICE=99, GPUSSL_DEADLINE_MS=2000)
    eventually(lambda: program.do("sign()") and daemon.operations())
    daemon.kill()
    program.do("import threading")
    program.do("threading.Thread(target=lambda: any(iter(sign, 1)), daemon=True).start()")
    eventually(lambda: "is on the CPU" in program.check().stdout)
    assert program.check("--require-device").returncode == 0
    program.process.kill()


def test_a_name_cannot_forge_a_line(start):
    program = start()
    program.do(r"open('/proc/self/comm', 'w').write('a) 1\nok \x1b[2J')")
    assert "note  a) 1?ok ?[2J (pid" in program.check().stdout


@pytest.mark.parametrize(
    ("beacon", "why"),
    [
        (b"no such thing..\0\1", "does not show counters"),
        (b"gpussl's beacon\0\x63", "another release"),
    ],
    ids=["none", "later"],
)
def test_another_releases_module_is_judged_by_the_daemon(start, daemon, folder, beacon, why):
    module = (BUILD / "gpussl.so").read_bytes()
    module, count = re.subn(b"(?s)gpussl's beacon\0.(?=.\0\0)", beacon, module)
    assert count == 1
    (folder / "gpussl.so").write_bytes(module)
    text = (BUILD / "openssl.cnf").read_text().replace(str(BUILD), str(folder))
    (folder / "openssl.cnf").write_text(text)
    program = start(GPUSSL_SOCKET=daemon.socket, OPENSSL_CONF=folder / "openssl.cnf")

    lines, status = program.verdicts("--socket", daemon.socket)
    assert re.search(f"not a client .*{why}", lines[program.pid]) and status == 1
    program.do("sign()")
    lines, status = program.verdicts("--socket", daemon.socket)
    assert re.search(f"daemon's count .*{why}, is offloading: 1 of 1", lines[program.pid])
    assert status == 0


def test_an_ordinary_user_gets_the_daemons_count(start, daemon, folder):
    how = {"command": shutil.copy(GPUSSL, folder), "user": 64001}
    program = start(GPUSSL_SOCKET=daemon.socket)
    result = program.check("--socket", daemon.socket, **how)
    assert result.returncode == 1 and "run this as root" in result.stderr
    program.do("sign()")
    lines, status = program.verdicts("--socket", daemon.socket, **how)
    assert "needs root, is offloading: 1 of 1" in lines[program.pid] and status == 0
