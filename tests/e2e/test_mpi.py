"""gpussl-mpi under mpirun, on this host alone."""

import os
import random
import re
import shutil
import subprocess

import pytest
from support import BUILD, environment, eventually, make_certificate, run

PROGRAM = BUILD / "gpussl-mpi"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]
BLOCK = 128
pytestmark = pytest.mark.skipif(
    "CI" not in os.environ and not (PROGRAM.exists() and shutil.which("mpirun")),
    reason="needs Open MPI",
)


@pytest.fixture
def key(folder):
    return make_certificate(folder / "key.pem", "x", 8 * BLOCK)


def openssl(*arguments, stdin=b""):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def arguments(folder, operation, padding, key=None):
    files = ["--key", key or folder / "key.pem", "--in", folder / "in", "--out", folder / "out"]
    return [PROGRAM, operation, "--padding", padding, *files]


def mpi(ranks, folder, operation, padding, *more, **variables):
    variables = variables or {"GPUSSL_OFFLOAD": "never"}
    return run(*MPIRUN, "-n", ranks, *arguments(folder, operation, padding), *more, **variables)


def encrypt(key, padding, plaintext):
    mode = ["-pkeyopt", f"rsa_padding_mode:{padding}"]
    return openssl("pkeyutl", "-encrypt", "-inkey", key, *mode, stdin=plaintext)


def sign(key, digest):
    return openssl("pkeyutl", "-sign", "-inkey", key, "-pkeyopt", "digest:sha256", stdin=digest)


def test_signatures_are_the_same_on_any_number_of_ranks_and_on_the_device(device, folder, key):
    count = 24 if device == "emulator" else 50_000
    digests = random.randbytes(32 * count)
    (folder / "in").write_bytes(digests)
    forced = {"GPUSSL_DEVICE": device, "GPUSSL_OFFLOAD": "always", "GPUSSL_DEADLINE_MS": 60000}
    result = mpi(2, folder, "sign", "pkcs1", **forced)
    assert f"{count} on a device, 0 on the CPU" in result.stderr
    signatures = (folder / "out").read_bytes()
    assert signatures[:BLOCK] == sign(key, digests[:32])
    assert signatures[-BLOCK:] == sign(key, digests[-32:])
    assert mpi(5, folder, "sign", "pkcs1").returncode == 0
    assert (folder / "out").read_bytes() == signatures


@pytest.mark.parametrize("padding", ["oaep", "pkcs1", "none"])
def test_plaintexts_come_in_order_with_their_lengths(folder, key, padding):
    kinds = [b"\0" + random.randbytes(BLOCK - 1 if padding == "none" else n) for n in (0, 5, 80)]
    ciphertexts = {each: encrypt(key, padding, each) for each in kinds}
    plaintexts = random.choices(kinds, k=2000)
    (folder / "in").write_bytes(b"".join(ciphertexts[each] for each in plaintexts))
    result = mpi(3, folder, "decrypt", padding, "--lengths", folder / "lengths")
    assert result.returncode == 0, result.stderr
    assert (folder / "out").read_bytes() == b"".join(plaintexts)
    assert (folder / "out").stat().st_mode & 0o777 == 0o600
    assert (folder / "lengths").read_text().split() == [str(len(each)) for each in plaintexts]


def test_first_bad_block_is_named_and_the_old_output_stays(folder, key):
    good, bad = encrypt(key, "oaep", b"x"), encrypt(key, "none", bytes(BLOCK - 1) + b"\2")
    (folder / "out").write_text("old")
    cases = [
        (good * 700 + bad + good * 50 + bad, "block 700 .*bad padding"),
        (good + b"\xff" * BLOCK, "block 1 .*does not fit"),
        (good * 3 + b"short", "block 3 .* has 5 bytes"),
    ]
    for data, message in cases:
        (folder / "in").write_bytes(data)
        result = mpi(3, folder, "decrypt", "oaep", "--lengths", folder / "lengths")
        assert result.returncode == 1 and re.search(message, result.stderr), result.stderr
        assert sorted(each.name for each in folder.iterdir()) == ["in", "key.pem", "out"]
        assert (folder / "out").read_text() == "old"

    for data in (bad, b""):  # PKCS#1 v1.5 rejects implicitly.
        (folder / "in").write_bytes(data)
        assert mpi(2, folder, "decrypt", "pkcs1").returncode == 0
    assert (folder / "out").read_bytes() == b""


def test_progress_is_shown_and_a_stopped_run_leaves_nothing(folder, key):
    with (folder / "in").open("wb") as file:
        file.truncate(32 << 22)
    command = [*MPIRUN, "-n", "2", *map(str, arguments(folder, "sign", "pss"))]
    variables = environment(GPUSSL_OFFLOAD="never")
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
    assert f"of {1 << 22} blocks" in line
    eventually(lambda: sorted(each.name for each in folder.iterdir()) == ["in", "key.pem"])


def test_ranks_must_hold_one_key(folder, key):
    (folder / "in").write_bytes(bytes(32))
    other = make_certificate(folder / "other.pem", "x", 1024)
    for path, message in ((other, "holds another key"), (folder / "none", "cannot read")):
        ranks = [["-n", 1, *arguments(folder, "sign", "pkcs1", each)] for each in (key, path)]
        result = run(*MPIRUN, *ranks[0], ":", *ranks[1], GPUSSL_OFFLOAD="never")
        assert result.returncode == 1 and re.search(f"rank 1: .*{message}", result.stderr)


def test_keys_as_people_keep_them(folder, key):
    (folder / "in").write_bytes(bytes(32))
    (folder / "pass").write_bytes(b"open sesame\r\n")
    secret = ["-passout", "pass:open sesame"]
    pem, certificate = openssl("pkey", "-in", key), openssl("x509", "-in", key)
    locked = openssl("rsa", "-in", key, "-traditional", "-aes128", *secret)
    forms = [
        certificate + pem,
        b"\xef\xbb\xbf" + pem.replace(b"\n", b" \r\n    "),
        pem.decode().encode("utf-16"),
        locked.replace(b"\n", b"\r\n"),
        openssl("rsa", "-in", key, "-traditional", "-outform", "DER"),
        openssl("pkcs8", "-topk8", "-in", key, "-outform", "DER", *secret),
        openssl("pkcs12", "-export", "-in", key, *secret),
    ]

    def attempt(data, *more):
        (folder / "form").write_bytes(data)
        command = arguments(folder, "SIGN", " PKCS1", folder / "form")
        return run(*MPIRUN, "-n", 1, *command, *more, GPUSSL_OFFLOAD="never", WRONG="wrong")

    for form in forms:
        result = attempt(form, "--pass", f"file:{folder}/pass")
        assert result.returncode == 0, (form, result.stderr)
        assert (folder / "out").read_bytes() == sign(key, bytes(32))
    assert "needs a passphrase" in attempt(locked).stderr
    assert "does not open" in attempt(locked, "--pass", "env:WRONG").stderr
    assert "several private keys" in attempt(pem + pem).stderr
    assert "no private key" in attempt(certificate).stderr
    assert "not an RSA key" in attempt(openssl("genpkey", "-algorithm", "ed25519")).stderr
    assert attempt(pem, "--padding", "oaep").returncode == 2
