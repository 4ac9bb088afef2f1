"""ML-DSA on a device, from the shell and from Python. `cryptography` verifies each signature."""

import base64
import contextlib
import sys
import textwrap

import pytest
from support import BUILD, ROOT, run, speed
from test_key_kinds import NEW_OPENSSL, Keys, has_ml_dsa, launchers, ml_dsa_key, need, np, pem_of

serialization = need("cryptography").hazmat.primitives.serialization

SIGNATURE_BYTES = {44: 2420, 65: 3309, 87: 4627}
ALWAYS = {"GPUSSL_OFFLOAD": "always", "GPUSSL_DEADLINE_MS": 60000}


@pytest.fixture
def newest():
    """The variables with which programs get an OpenSSL that has ML-DSA."""
    if NEW_OPENSSL.exists():
        return {"LD_LIBRARY_PATH": NEW_OPENSSL}
    if not has_ml_dsa():
        assert need is not __import__, "CI needs OpenSSL 3.5 or later"
        pytest.skip("needs OpenSSL 3.5 or later")
    return {}


@pytest.fixture(params=["file", "reference"])
def keys(request, folder, device, newest):
    with contextlib.closing(Keys(folder, request.param == "reference", device)) as keys:
        keys.variables |= ALWAYS | newest | {"GPUSSL_DEVICE": device}
        yield keys


def verify_some(private, signatures, messages):
    assert len(set(signatures)) == len(messages)
    for i in [*range(0, len(messages), len(messages) // 100 + 1), -1]:
        private.public_key().verify(signatures[i], messages[i])


def test_the_shell_signs_on_the_device(keys, device):
    messages = [b"line %d" % (i // 2) for i in range(6 if device == "emulator" else 3000)]
    alone, *_ = launchers()
    for level, launcher in [(44, launchers()[-1]), (65, alone), (87, alone)]:
        private = ml_dsa_key(level)
        path = keys.file(f"key{level}", pem_of(private))
        given = {"data": b"\n".join(messages), "launcher": launcher}
        result = keys.shell("sign", path, "--messages", "--format=base64", **given)
        assert f"{len(messages)} on a device, 0 on the CPU" in result.stderr
        lines = (keys.folder / "out").read_bytes().split()
        verify_some(private, list(map(base64.b64decode, lines)), messages)


def test_python_signs_arrays_on_the_device(keys, device):
    """The second half of the messages is on the GPU, and so are its signatures."""
    count = 20 if device == "emulator" else 20_000
    private = ml_dsa_key(65)
    messages = np.random.default_rng(22).integers(0, 256, (count, 40), np.uint8)
    np.save(keys.folder / "messages.npy", messages)
    script = f"""
        import gpussl, numpy
        from support import OnTheGpu
        engine = gpussl.Engine()
        key = engine.load_key("{keys.file("key", pem_of(private))}")
        first, second = numpy.split(numpy.load("{keys.folder}/messages.npy"), 2)
        there = key.sign_messages(OnTheGpu(second, "{device}"))
        fetched = numpy.frombuffer(there.tobytes(), numpy.uint8).reshape(there.shape)
        signatures = numpy.vstack([key.sign_messages(first), fetched])
        numpy.save("{keys.folder}/signatures.npy", signatures)
        print(engine.stats()["mldsa"]["device"], engine.stats()["mldsa"]["cpu"])
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = run(*command, PYTHONPATH=f"{BUILD}/python:{ROOT}/tests/e2e", **keys.variables)
    assert result.stdout == f"{count} 0\n", result.stderr
    signatures = np.load(keys.folder / "signatures.npy")
    assert signatures.shape == (count, SIGNATURE_BYTES[65])
    verify_some(private, list(map(bytes, signatures)), list(map(bytes, messages)))


def test_openssl_speed_signs_on_the_device(folder, device, newest):
    openssl = NEW_OPENSSL.parent / "bin" / "openssl" if newest else "openssl"
    counted = speed(openssl, "ML-DSA-44", folder=folder, device=device, **newest)["mldsa"]
    assert counted["device"] > 0 and counted["cpu"] == 0


@pytest.mark.parametrize("form", ["seed-only", "priv-only", "seed-priv"])
def test_each_form_of_key_file_signs_unless_openssl_refuses_it(folder, newest, form):
    openssl = NEW_OPENSSL.parent / "bin" / "openssl" if newest else "openssl"
    path, public = folder / "key.der", folder / "public.der"
    form = ["-provparam", f"ml-dsa.output_formats={form}", "-outform", "DER"]
    made = run(openssl, "genpkey", "-algorithm", "ML-DSA-44", *form, "-out", path, **newest)
    assert made.returncode == 0, made.stderr
    sound = path.read_bytes()

    with contextlib.closing(Keys(folder, is_held=False)) as keys:
        keys.variables |= ALWAYS | newest | {"GPUSSL_DEVICE": "emulator"}
        # The last byte is of t0, unless there is only a seed. Any seed is a key.
        for der in [sound, sound[:-1] + bytes([sound[-1] ^ 1])]:
            path.write_bytes(der)
            opening = ["pkey", "-in", path, "-pubout", "-outform", "DER", "-out", public]
            is_key = run(openssl, *opening, **newest).returncode == 0
            assert is_key == (der == sound or len(der) < 100)
            result = keys.shell("sign", path, "--messages", data=b"message")
            if is_key:
                assert "1 on a device, 0 on the CPU" in result.stderr
                key = serialization.load_der_public_key(public.read_bytes())
                key.verify((folder / "out").read_bytes(), b"message")
            else:
                assert result.returncode == 1
                assert "damaged" in result.stderr
