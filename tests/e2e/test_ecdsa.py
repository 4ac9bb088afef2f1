"""ECDSA on the device from Python and the shell, and its nonces across forks and restarts."""

import asyncio
import hashlib
import os
import sys
import textwrap

import pytest
from support import BUILD, OnTheGpu, eventually, forced, run, speed
from test_key_kinds import KEYS, der_of, ec, gpussl, hashes, launchers, np, pem_of, utils

CURVES = ("p256", "p384")
DIGEST = hashlib.sha256(b"again").digest()


def write_key(folder, kind):
    (folder / "key.pem").write_bytes(pem_of(KEYS[kind]))
    return folder / "key.pem"


def verify(kind, digests, signatures, is_raw=True, algorithm=hashes.SHA256):
    for digest, signature in zip(map(bytes, digests), map(bytes, signatures), strict=True):
        der = der_of(signature) if is_raw else signature
        KEYS[kind].public_key().verify(der, digest, ec.ECDSA(utils.Prehashed(algorithm())))


def random_rows(count, width=32):
    return np.random.default_rng(count).integers(256, size=(count, width), dtype=np.uint8)


@pytest.fixture
def engine(device):
    with gpussl.Engine(device=device, offload="always", deadline_ms=60000, pool_mib=8) as engine:
        yield engine
        assert engine.stats()["ecdsa"]["device"] and not engine.stats()["ecdsa"]["cpu"]


@pytest.mark.parametrize("kind", CURVES)
def test_arrays_and_lists_in_either_encoding(engine, device, kind):
    """The long array takes several jobs, which share their descriptors."""
    key = engine.load_key(KEYS[kind])
    digests = random_rows(150 if device == "emulator" else 1_000_003)
    sample = slice(None, None, len(digests) // 149)
    verify(kind, digests[sample], key.sign(digests, encoding="raw")[sample])

    long, lengths = random_rows(20, 64), np.zeros(20, np.int64)
    rows = key.sign(long, digest="sha512", lengths=lengths)
    pairs = list(zip(rows, lengths, strict=True))
    verify(kind, long, [row[:size] for row, size in pairs], False, hashes.SHA512)
    assert not any(row[size:].any() for row, size in pairs)
    verify(kind, [hashlib.sha256(b"m").digest()], key.sign_messages([b"m"]), is_raw=False)


def test_calls_of_different_shapes_run_together(engine):
    keys = {kind: engine.load_key(KEYS[kind]) for kind in CURVES}
    calls = [("p256", 5, "sha256"), ("p256", 3, "sha1"), ("p384", 3, "sha1"), ("p384", 4, "sha1")]
    algorithms = {"sha1": hashes.SHA1, "sha256": hashes.SHA256}
    inputs = [random_rows(count, algorithms[name].digest_size) for _, count, name in calls]

    async def all_at_once():
        return await asyncio.gather(
            *(
                keys[kind].sign_async(rows, digest=name, encoding="raw")
                for (kind, _, name), rows in zip(calls, inputs, strict=True)
            )
        )

    for (kind, _, name), rows, got in zip(calls, inputs, asyncio.run(all_at_once()), strict=True):
        verify(kind, rows, got, algorithm=algorithms[name])


def test_an_array_on_the_gpu_gives_one_back(engine, device):
    digests = random_rows(3)
    signatures = engine.load_key(KEYS["p384"]).sign(OnTheGpu(digests, device), encoding="raw")
    assert isinstance(signatures, gpussl.DeviceArray) and signatures.shape == (3, 96)
    verify("p384", digests, np.frombuffer(signatures.tobytes(), np.uint8).reshape(3, 96))


def test_the_shell_signs_on_the_device(folder, device):
    digests = random_rows(12 if device == "emulator" else 200_000)
    sample = slice(None, None, len(digests) // 12)
    digests.tofile(folder / "in")
    files = ["--key", write_key(folder, "p384"), "--in", folder / "in", "--out", folder / "out"]
    for launcher in launchers():
        result = run(*launcher, "sign", "--encoding=raw", *files, **forced(device))
        assert f"{len(digests)} on a device, 0 on the CPU" in result.stderr, result.stderr
        signatures = np.fromfile(folder / "out", np.uint8).reshape(len(digests), 96)
        verify("p384", digests[sample], signatures[sample])
        (folder / "out").unlink()


def test_openssl_speed_signs_on_the_device(folder, device):
    counted = speed("openssl", "ecdsap384", folder=folder, device=device)["ecdsa"]
    assert counted["device"] > 0 and counted["cpu"] == 0


def expect_no_nonce_twice(lines, count):
    """Two signatures have the same r only if their nonces are equal or opposite."""
    signatures = [bytes.fromhex(line) for line in lines]
    verify("p256", [DIGEST] * count, signatures)
    assert len({each[:32] for each in signatures}) == count


def test_nonces_differ_between_runs_of_the_command(folder, device):
    command = [BUILD / "gpussl", "sign", "--key", write_key(folder, "p256"), "--in=-", "--out=-"]
    command += ["--format=hex", "--encoding=raw"]
    lines = []
    for _ in range(2):
        result = run(*command, stdin=f"{DIGEST.hex()}\n" * 4, **forced(device))
        assert "4 on a device" in result.stderr, result.stderr
        lines += result.stdout.split()
    expect_no_nonce_twice(lines, 8)


def test_nonces_differ_between_a_process_and_its_forks(folder, device):
    """The emulator starts again in a child whose parent has signed. CUDA does not."""
    script = f"""
        import gpussl, os
        def sign():
            with gpussl.Engine() as engine:
                key = engine.load_key({str(write_key(folder, "p256"))!r})
                for each in key.sign([{DIGEST!r}] * 2, encoding="raw"):
                    print(each.hex(), flush=True)
                assert engine.stats()["ecdsa"]["device"] == 2
        def fork_twice():
            for _ in range(2):
                if os.fork() == 0:
                    sign()
                    os._exit(0)
                assert os.wait()[1] == 0
        for step in {"sign, fork_twice" if device == "emulator" else "fork_twice, sign"}:
            step()
    """
    variables = forced(device, PYTHONPATH=BUILD / "python")
    del variables["OPENSSL_CONF"]
    result = run(sys.executable, "-c", textwrap.dedent(script), **variables)
    assert result.returncode == 0, result.stderr
    expect_no_nonce_twice(result.stdout.split(), 6)


def test_nonces_differ_between_lives_of_the_daemon(folder, daemon):
    files = ["--in", write_key(folder, "p256"), "--out", folder / "ref", "--keys", folder / "keys"]
    added = run(BUILD / "gpussl", "key", "add", "ec", "--allow", os.geteuid(), *files)
    assert added.returncode == 0, added.stderr
    daemon.options += ["--keys", folder / "keys"]
    lines = []
    for _ in range(2):
        daemon.start()
        with gpussl.Engine(socket=daemon.socket, offload="always", deadline_ms=60000) as engine:
            key = engine.load_key(folder / "ref")

            def signs_on_the_device(engine=engine, key=key):
                lines.extend(each.hex() for each in key.sign([DIGEST] * 2, encoding="raw"))
                return engine.stats()["ecdsa"]["device"] >= 4

            eventually(signs_on_the_device)
        daemon.kill()
    expect_no_nonce_twice(lines, len(lines))
