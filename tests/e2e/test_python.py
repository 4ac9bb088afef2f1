"""The Python package, from the build folder, against the cryptography package."""

import array
import asyncio
import ctypes
import gc
import hashlib
import hmac
import inspect
import json
import os
import pickle
import random
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from rsa_files import BLOCK, openssl
from support import BUILD, ROOT, OnTheGpu, eventually, forced, run

sys.path.insert(0, str(BUILD / "python"))
need = __import__ if "CI" in os.environ else pytest.importorskip
gpussl, jwt, np = need("gpussl"), need("jwt"), need("numpy")
need("cryptography")
from cryptography.hazmat.primitives import ciphers, hashes, serialization  # noqa: E402
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils  # noqa: E402
from cryptography.hazmat.primitives.serialization import pkcs12  # noqa: E402

PRIVATE = rsa.generate_private_key(65537, 8 * BLOCK)
PUBLIC = PRIVATE.public_key()
PKCS8, PLAIN = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
PEM = PRIVATE.private_bytes(serialization.Encoding.PEM, PKCS8, PLAIN)
DIGESTS = [hashlib.sha256(bytes([i])).digest() for i in range(3)]
SIGNATURES = [
    PRIVATE.sign(x, padding.PKCS1v15(), utils.Prehashed(hashes.SHA256())) for x in DIGESTS
]
OAEP = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)


@pytest.fixture
def engine():
    with gpussl.Engine(offload="never") as engine:
        yield engine


@pytest.fixture
def key(engine):
    return engine.load_key(PEM)


@pytest.fixture
def on_device(device):
    with gpussl.Engine(device=device, offload="always", deadline_ms=60000, pool_mib=8) as engine:
        yield engine
        assert not any(engine.stats()[name]["cpu"] for name in ("rsa", "aes", "hmac"))


def rows(items):
    return np.frombuffer(b"".join(items), np.uint8).reshape(len(items), -1)


def raised_to_e(signature):
    numbers = PUBLIC.public_numbers()
    return pow(int.from_bytes(signature), numbers.e, numbers.n).to_bytes(BLOCK)


def python(script, folder, **variables):
    (folder / "key.pem").write_bytes(PEM)
    start = f"import gpussl, os\nos.chdir({str(folder)!r})\n"
    script = start + textwrap.dedent(script)
    return run(sys.executable, "-c", script, PYTHONPATH=BUILD / "python", **variables)


def test_every_padding_signs_on_the_device(on_device, folder):
    key = on_device.load_key(PEM)
    assert key.size == BLOCK and key.sign(DIGESTS, padding="pkcs1", digest="sha256") == SIGNATURES
    digest, sha384 = hashlib.sha384(b"x").digest(), hashes.SHA384()
    for salt, length in ((None, 48), (0, 0), (7, 7)):
        [signature] = key.sign([digest], "PSS", "SHA-384", salt_length=salt)
        PUBLIC.verify(signature, b"x", padding.PSS(padding.MGF1(sha384), length), sha384)
    (folder / "key.pem").write_bytes(PEM)
    x931 = ["-sign", folder / "key.pem", "-sigopt", "rsa_padding_mode:x931"]
    expected = openssl("dgst", "-sha384", *x931, stdin=b"x")
    assert key.sign([digest], "x931", "sha384") == [expected]
    assert raised_to_e(*key.sign([b"as it is"], digest=None)).endswith(b"\xff\0as it is")
    block = b"\0" + os.urandom(BLOCK - 1)
    assert raised_to_e(*key.sign([block], "none")) == block
    assert on_device.stats()["rsa"]["device"] == 9


def test_every_padding_decrypts_on_the_device(on_device):
    key = on_device.load_key(PEM)
    plaintexts = [b"", b"\0a\0", os.urandom(60)]
    sha256 = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
    for scheme, names in [
        (OAEP, []),
        (sha256, ["oaep", "sha256"]),
        (padding.PKCS1v15(), ["pkcs1"]),
    ]:
        assert key.decrypt([PUBLIC.encrypt(x, scheme) for x in plaintexts], *names) == plaintexts
    secret = b"\3\2" + os.urandom(46)
    sealed = PUBLIC.encrypt(secret, padding.PKCS1v15())
    assert key.decrypt(sealed, "tls-premaster", tls_version=0x0302) == secret
    assert key.decrypt(sealed, "tls-premaster") != secret
    assert key.decrypt([sealed], "none")[0].endswith(b"\0" + secret)
    assert on_device.stats()["rsa"]["device"] == 12


@pytest.mark.filterwarnings("ignore:.*decrepit")
@pytest.mark.parametrize("mode", ["cbc", "ctr", "cfb", "ofb"])
def test_aes_on_the_device(on_device, mode):
    seeded = random.Random(mode)
    messages = [seeded.randbytes(size) for size in (0, 1, 16, 47, 47, 300)]
    keys = [seeded.randbytes(size) for size in (16, 24, 32) * 2]
    ivs = [seeded.randbytes(16) for _ in messages]

    def expected(message, key, iv):
        extra = 16 - len(message) % 16 if mode == "cbc" else 0
        cipher = ciphers.Cipher(
            ciphers.algorithms.AES(key), getattr(ciphers.modes, mode.upper())(iv)
        )
        return cipher.encryptor().update(message + bytes([extra]) * extra)

    sealed = on_device.aes_encrypt(messages, keys, ivs, mode)
    assert sealed == list(map(expected, messages, keys, ivs))
    assert on_device.aes_decrypt(sealed, keys, b"".join(ivs), mode) == messages
    sealed = on_device.aes_encrypt(rows(messages[3:5]), keys[0], rows(ivs[:2]), mode)
    assert list(map(bytes, sealed)) == list(map(expected, messages[3:5], [keys[0]] * 2, ivs))
    opened = on_device.aes_decrypt(sealed, rows([keys[0]] * 2), ivs[:2], mode)
    assert opened.shape == (2, 47) and opened.tobytes() == b"".join(messages[3:5])
    assert on_device.stats()["aes"]["device"] == 16


@pytest.mark.parametrize("digest", ["sha1", "sha256"])
def test_hmac_on_the_device(on_device, digest):
    messages, keys = [b"", b"a", bytes(200)], [b"k", b"", bytes(100)]
    expected = [hmac.digest(*pair, digest) for pair in zip(keys, messages, strict=True)]
    assert on_device.hmac(messages, keys, digest) == expected
    assert on_device.hmac(b"a", b"", digest) == expected[1]
    assert on_device.stats()["hmac"]["device"] == 4


def test_order_holds_over_many_jobs(engine, key):
    order = random.Random(1).choices(range(3), k=700)
    digests, signatures = [DIGESTS[i] for i in order], [SIGNATURES[i] for i in order]
    assert key.sign(digests) == signatures
    assert engine.load_key(PEM).sign(rows(digests)).tobytes() == b"".join(signatures)
    messages = [i.to_bytes(4) for i in range(100_000)]
    expected = [hmac.digest(each, each, "sha1") for each in messages]
    assert engine.hmac(rows(messages), rows(messages), "sha1").tobytes() == b"".join(expected)
    assert engine.hmac(messages, messages, "sha1") == expected
    large = [bytes([i]) * (20 << 20) for i in range(3)]  # A job takes only two.
    assert engine.hmac(large, b"k") == [hmac.digest(b"k", each, "sha256") for each in large]


def test_the_kind_that_is_given_comes_back(key):
    flat, signed = b"".join(DIGESTS), b"".join(SIGNATURES)
    mixed = (DIGESTS[0], bytearray(DIGESTS[1]), np.frombuffer(DIGESTS[2], np.uint32))
    for given in (mixed, iter(DIGESTS), np.array(DIGESTS, object)):
        assert key.sign(given) == SIGNATURES
    for given, kind, shape in [
        (flat, bytes, (3 * BLOCK,)),
        (bytearray(flat), bytearray, (3 * BLOCK,)),
        (array.array("I", flat), memoryview, (3 * BLOCK,)),
        (memoryview(flat).cast("B", (3, 32)), memoryview, (3, BLOCK)),
        (np.frombuffer(flat, np.uint8), np.ndarray, (3 * BLOCK,)),
        (rows(DIGESTS).view(np.uint64), np.ndarray, (3, BLOCK)),
        (np.frombuffer(flat, "V32"), np.ndarray, (3, BLOCK)),
        (np.array(DIGESTS), np.ndarray, (3, BLOCK)),
    ]:
        output = key.sign(given)
        assert (type(output), memoryview(output).shape, bytes(output)) == (kind, shape, signed)
    assert key.sign([]) == [] and key.sign(b"") == b"" and key.decrypt(b"") == b""
    assert key.sign(np.empty((0, 32), np.uint8)).shape == (0, BLOCK)


def test_only_bytes_are_taken_for_bytes(engine, key):
    objects, iv = np.array([[b"a", b"b"]], object), bytes(16)
    for items in [
        objects,
        list(objects),
        np.array(["ab"]),
        list(np.array(["ab"])),
        np.zeros(1, [("name", object)]),
        np.array([1, 2], "datetime64[s]"),
        [np.int64(7)],
        (ctypes.py_object * 4)(*"abcd"),
        (ctypes.c_char_p * 4)(),
        array.array("u", "text"),
        OnlyAnInterface(objects, objects.__array_interface__),
    ]:
        for call in (
            lambda each: engine.hmac(each, b"key"),
            lambda each: engine.hmac([b"message"], each),
            lambda each: engine.aes_encrypt(each, iv, iv, "ctr"),
            lambda each: key.sign(each, digest=None),
        ):
            with pytest.raises((TypeError, gpussl.ArgumentError), match=r"bytes|a value for each"):
                call(items)


def test_an_array_is_read_in_place_and_little_else_is_allocated(folder):
    script = """
        import mmap
        data = memoryview(mmap.mmap(-1, 1 << 28, mmap.MAP_PRIVATE)).cast("B", (1 << 12, 1 << 16))
        gpussl.Engine(offload="never").hmac(data, b"key")
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    assert int(python(script, folder).stdout) < 100 << 10  # KiB. Pages only read are not counted.


def test_plaintexts_of_an_array_have_their_lengths(key):
    plaintexts = [b"ab", b"cd", b"efg"]
    sealed = [PUBLIC.encrypt(each, OAEP) for each in plaintexts]
    assert key.decrypt(rows(sealed[:2])).tolist() == [list(b"ab"), list(b"cd")]
    with pytest.raises(gpussl.ItemError, match=r"item 2: .* 3 bytes .* lengths="):
        key.decrypt(rows(sealed))
    sealed.insert(1, bytes(BLOCK))
    lengths = np.zeros(4, np.int64)
    output = key.decrypt(rows(sealed), lengths=lengths, skip_bad=True)
    assert lengths.tolist() == [2, -1, 2, 3]
    assert list(map(bytes, output)) == [x.ljust(BLOCK, b"\0") for x in (b"ab", b"", b"cd", b"efg")]
    assert key.decrypt(sealed, skip_bad=True) == [b"ab", None, b"cd", b"efg"]


class OnlyAnInterface:
    def __init__(self, owner, interface):
        self.owner, self.__cuda_array_interface__ = owner, interface


def test_any_array_with_the_cuda_interface_gives_one_back(on_device, device):
    def upload(items):
        return OnTheGpu(rows(items), device)

    key = on_device.load_key(PEM)
    signatures = key.sign(upload(DIGESTS))
    assert isinstance(signatures, gpussl.DeviceArray) and signatures.shape == (3, BLOCK)
    macs = on_device.hmac(signatures, b"k")
    sealed = on_device.aes_encrypt(macs, bytes(16), bytes(48), "cbc")
    opened = on_device.aes_decrypt(sealed, bytes(16), bytes(48), "cbc")
    assert key.sign(opened).tobytes() == key.sign(macs.tobytes())
    assert key.decrypt(upload([PUBLIC.encrypt(b"ab", OAEP)])).tobytes() == b"ab"
    assert macs.tobytes() == b"".join(hmac.digest(b"k", each, "sha256") for each in SIGNATURES)
    with pytest.raises(gpussl.ArgumentError, match="not C-contiguous"):
        key.sign(OnlyAnInterface(macs, macs.__cuda_array_interface__ | {"strides": (1, 3)}))

    other = gpussl.Engine(device=device, pool_mib=1)
    kept = other.load_key(PEM).sign(upload(DIGESTS[:1]))
    other.close()
    assert kept.tobytes() == SIGNATURES[0]


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_of_cupy_and_pytorch_are_awaited_and_come_back(on_device, device, library):
    if device == "emulator":
        pytest.skip("needs a GPU")
    module = pytest.importorskip(library)
    key, digests = on_device.load_key(PEM), rows(DIGESTS * 30_000)
    if library == "cupy":
        stream = module.cuda.Stream(non_blocking=True)
        source = module.asarray(digests)
        module.cuda.Device().synchronize()
        slow = 'extern "C" __global__ void slow() { for (int i = 200; i--;) __nanosleep(1000000); }'
        delay = lambda: module.RawKernel(slow, "slow")((1,), (1,), ())  # noqa: E731
    else:
        stream = module.cuda.stream(module.cuda.Stream())
        source = module.tensor(digests, device="cuda")
        module.cuda.synchronize()
        delay = lambda: module.cuda._sleep(400_000_000)  # noqa: E731
    key.sign(source)
    with stream:
        late = module.zeros_like(source)
        delay()
        late[:] = source
        signatures = key.sign(late)
    macs = on_device.hmac(signatures, b"k")
    assert type(signatures) is type(macs) is type(source)
    on_host = macs.get() if library == "cupy" else macs.cpu().numpy()
    assert (
        on_host.tobytes() == b"".join(hmac.digest(b"k", x, "sha256") for x in SIGNATURES) * 30_000
    )
    assert on_device.stats()["hmac"]["device"] == 90_000


def test_an_output_on_the_gpu_is_not_wiped_while_another_stream_reads_it(on_device, device):
    if device == "emulator":
        pytest.skip("needs a GPU")
    cupy = pytest.importorskip("cupy")
    slow = 'extern "C" __global__ void slow() { for (int i = 200; i--;) __nanosleep(1000000); }'
    macs = on_device.hmac(cupy.asarray(rows(DIGESTS)), b"k")
    copy = macs.copy()
    copy[:] = 0
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(slow, "slow")((1,), (1,), ())
        copy[:] = macs
        del macs
        stream.synchronize()
    assert copy.get().tobytes() == b"".join(hmac.digest(b"k", x, "sha256") for x in DIGESTS)


def test_an_engine_that_never_offloads_sends_no_key_to_a_daemon(folder, daemon):
    daemon.start()
    script = """
        key = gpussl.Engine(offload="never").load_key("key.pem")
        print(len(key.sign([bytes(32)] * 3)), "/gpussl.so" in open("/proc/self/maps").read())
    """
    variables = forced(daemon.device, GPUSSL_SOCKET=daemon.socket, GPUSSL_LEGACY_API="on")
    assert python(script, folder, **variables).stdout == "3 True\n"
    assert daemon.operations() == 0


def test_keys_come_in_every_form(engine, folder):
    (folder / "key.pem").write_bytes(PEM)
    locked = serialization.BestAvailableEncryption("pässword".encode())
    bundle = pkcs12.serialize_key_and_certificates(None, PRIVATE, None, None, locked)
    (folder / "key.p12").write_bytes(bundle)
    for form, password in [
        (PEM.decode().replace("\n", "\r\n"), None),
        (bytearray(b"\xef\xbb\xbf" + PEM), None),
        (PRIVATE.private_bytes(serialization.Encoding.DER, PKCS8, PLAIN), None),
        (PRIVATE.private_bytes(serialization.Encoding.PEM, PKCS8, locked), "pässword".encode()),
        (bundle, "pässword"),
        (folder / "key.p12", "pässword"),
        (str(folder / "key.pem"), None),
        (PRIVATE, None),
    ]:
        assert engine.load_key(form, password=password).sign(DIGESTS[0]) == SIGNATURES[0]
    for form, password, message in [
        (bundle, None, "needs a passphrase"),
        (folder / "key.p12", "wrong", "does not open .*key.p12"),
        (folder / "missing", None, "cannot read .*missing: No such file"),
        (b"rubbish", None, "not a private key"),
        ("".join(PEM.decode().splitlines()[1:-1]), None, "^key is a str that is neither"),
    ]:
        with pytest.raises(gpussl.ArgumentError, match=message):
            engine.load_key(form, password)
    with pytest.raises(TypeError, match="RSAPublicKey"):
        engine.load_key(PUBLIC)


def test_failures_name_the_item_and_the_cause(engine, key):
    good, many, iv = PUBLIC.encrypt(b"x", OAEP), DIGESTS * 100, bytes(16)
    for call, index, cause in [
        (lambda: key.sign([*many, b"short"]), 300, "not as long as the digest .* has 5 bytes"),
        (lambda: key.sign(bytes(65)), 2, "ends with 1 bytes, not 32"),
        (lambda: key.decrypt([good] * 200 + [bytes(BLOCK), good]), 200, "bad padding"),
        (lambda: key.decrypt(rows([good, b"\xff" * BLOCK])), 1, "does not fit the RSA key"),
        (lambda: engine.aes_encrypt([b"", b""], [iv, b"k"], iv * 2, "ctr"), 1, "and the key 1"),
        (lambda: engine.aes_encrypt([b"", b""], iv, [iv, b"v"], "ctr"), 1, "the IV has 1 bytes"),
        (lambda: engine.aes_decrypt([iv], iv, iv, "cbc"), 0, "bad padding"),
        (lambda: engine.aes_encrypt([b"a"], iv, iv, "cbc", padding="none"), 0, "not whole blocks"),
    ]:
        with pytest.raises(gpussl.ItemError, match=f"^item {index}: .*{cause}") as caught:
            call()
        assert pickle.loads(pickle.dumps(caught.value)).index == index
    for call, message in [
        (lambda: key.sign(DIGESTS, "oaep"), "use one of pkcs1, pss, x931, none"),
        (lambda: key.sign(DIGESTS, salt_length=4), "salt_length is for PSS"),
        (lambda: key.sign(DIGESTS[0].hex().encode()), "is text, where raw bytes were expected"),
        (lambda: key.sign(rows(many)[::2]), "not C-contiguous"),
        (lambda: key.decrypt(good, lengths=np.zeros(1, np.int32)), "array of 1 int64"),
        (lambda: key.decrypt(good, skip_bad=True), "needs lengths"),
        (lambda: engine.aes_encrypt([b"a", b"b"], iv, iv, "ctr"), "each of 2 items, not 1"),
        (lambda: engine.hmac(np.array([b"a", b"bc"]), b"k"), "padded with zeros"),
        (lambda: gpussl.Engine(ofload="never"), "did you mean offload"),
    ]:
        with pytest.raises(gpussl.ArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match="item 300: the input must be contiguous bytes, not str"):
        key.sign([*many, "text"])
    assert key.sign(DIGESTS) == SIGNATURES


def test_closing_frees_the_threads_and_descriptors_and_says_so_afterwards():
    def counts():
        gc.collect()
        return [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]

    before = counts()
    with gpussl.Engine(offload="never") as engine:
        kept = engine.load_key(PEM)
        with engine.load_key(PEM) as key, pytest.raises(gpussl.ItemError):
            key.sign([*DIGESTS * 50, b""])
        with pytest.raises(gpussl.ArgumentError, match="the key is closed"):
            key.sign(DIGESTS)
    for call in (lambda: kept.sign(DIGESTS), engine.stats, lambda: engine.hmac([], b"")):
        with pytest.raises(gpussl.ArgumentError, match="the engine is closed"):
            call()
    eventually(lambda: all(map(int.__le__, counts(), before)))


def test_other_threads_run_during_a_call_and_may_close_the_engine(engine, key):
    # This would take an hour, so it ends only if the main thread gets to run.
    with ThreadPoolExecutor(3) as threads:
        endless = threads.submit(key.sign, bytes(32 << 24))
        assert list(threads.map(key.sign, [DIGESTS] * 4)) == [SIGNATURES] * 4
        eventually(lambda: engine.stats()["rsa"]["cpu"] > 100)
        engine.close()
        with pytest.raises(gpussl.Error):
            endless.result()


def test_async_calls_overlap_and_can_be_cancelled(engine, key):
    async def main():
        endless = asyncio.create_task(key.sign_async(bytes(32 << 24)))
        iv = bytes(16)
        sealed = await engine.aes_encrypt_async([b"a"], iv, iv, "cbc")
        outputs = await asyncio.gather(
            key.sign_async(DIGESTS),
            key.decrypt_async([PUBLIC.encrypt(b"a", OAEP)]),
            engine.aes_decrypt_async(sealed, iv, iv, "cbc"),
            engine.hmac_async([b"a"], b"k"),
        )
        assert outputs == [SIGNATURES, [b"a"], [b"a"], [hmac.digest(b"k", b"a", "sha256")]]
        with pytest.raises(gpussl.ItemError, match="item 0: bad padding"):
            await key.decrypt_async([bytes(BLOCK)])
        endless.cancel()
        with pytest.raises(asyncio.CancelledError):
            await endless
        done = engine.stats()["rsa"]["cpu"]
        assert await key.sign_async(DIGESTS) == SIGNATURES
        assert engine.stats()["rsa"]["cpu"] == done + 3

    asyncio.run(main())


def test_more_calls_than_descriptors_may_be_in_flight(folder):
    script = """
        import asyncio, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        key = gpussl.Engine(offload="never").load_key("key.pem")
        async def main():
            return await asyncio.gather(*(key.sign_async([bytes(32)]) for _ in range(1000)))
        print(asyncio.run(main()) == [key.sign([bytes(32)])] * 1000)
    """
    result = python(script, folder)
    assert result.stdout == "True\n", result.stderr


def test_among_many_calls_a_job_has_a_thousandth_of_a_second_of_work(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(gpussl._pace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    floor = gpussl._pace.Floor(16)
    paces = [gpussl._pace.Pace(floor, 32768) for _ in range(1000)]
    for rate in (3_000_000, 50_000):
        for _ in range(8):
            for pace, count, began in [(each, each.count, each.mark()) for each in paces]:
                now[0] += count / rate
                pace.learn(count, began)
        assert gpussl._pace.Pace(floor, 32768).count == pytest.approx(rate / 1000, rel=0.05)


def test_ctrl_c_stops_a_call_and_leaves_the_engine_usable(folder):
    script = """
        import signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with gpussl.Engine(offload="never") as engine:
            key = engine.load_key("key.pem")
            def interrupt():
                while engine.stats()["rsa"]["cpu"] < 100:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGINT)
            threading.Thread(target=interrupt).start()
            try:
                key.sign(bytes(32 << 24))
            except KeyboardInterrupt:
                print(len(key.sign(bytes(32))), engine.stats()["rsa"]["cpu"] < 1 << 23)
    """
    assert python(script, folder).stdout == f"{BLOCK} True\n"


def test_a_program_may_exit_with_a_call_under_way(folder, device):
    script = f"""
        import threading, time
        engine = gpussl.Engine(device="{device}", pool_mib=1)
        key = engine.load_key("key.pem")
        threading.Thread(target=key.sign, args=[[bytes(32)] * (1 << 22)], daemon=True).start()
        while not engine.stats()["rsa"]["cpu"] + engine.stats()["rsa"]["device"]:
            time.sleep(0.01)
    """
    result = python(script, folder)
    assert (result.returncode, result.stderr) == (0, "")


def test_after_fork_it_says_what_is_wrong(folder, device):
    script = f"""
        engine = gpussl.Engine(device="{device}", pool_mib=1)
        key = engine.load_key("key.pem")
        if os.fork() == 0:
            try:
                key.sign([bytes(32)])
            except gpussl.ForkError as error:
                print(error)
            engine.close()
            key = gpussl.Engine(device="{device}", pool_mib=1).load_key("key.pem")
        else:
            assert os.wait()[1] == 0
        print(len(key.sign(bytes(32))))
    """
    result = python(script, folder)
    assert "does not survive fork; open another in the child" in result.stdout, result.stderr
    assert result.stdout.endswith(f"\n{BLOCK}\n{BLOCK}\n")
    assert ("CUDA does not start after a fork" in result.stderr) == (device != "emulator")


def test_with_no_gpu_the_cpu_does_the_work_and_numpy_is_not_needed(folder):
    script = """
        import sys
        engine = gpussl.Engine(device="auto")
        print(engine.load_key("key.pem").sign(DIGESTS)[0].hex(), "numpy" in sys.modules)
        print(engine.stats()["rsa"]["cpu"], engine.stats()["problem"])
    """
    result = python(script.replace("DIGESTS", repr(DIGESTS)), folder, CUDA_VISIBLE_DEVICES="")
    assert result.stdout.startswith(f"{SIGNATURES[0].hex()} False\n3 ") and result.stderr == ""
    assert "NVIDIA driver" in result.stdout


def test_everything_public_has_a_docstring():
    for name in gpussl.__all__:
        methods = inspect.getmembers(getattr(gpussl, name), inspect.isfunction)
        assert all(each.__doc__ for method, each in methods if not method.startswith("_"))
        assert getattr(gpussl, name).__doc__


@pytest.mark.filterwarnings("ignore:.*below the minimum")
def test_pyjwt_verifies_the_tokens_of_the_example(folder):
    (folder / "key.pem").write_bytes(PEM)
    claims = [{"sub": f"usér{i}", "note": "x" * 4000} for i in range(300)]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, claims))
    command = [sys.executable, ROOT / "examples" / "issue_tokens.py", folder / "key.pem"]
    result = run(*command, "--lifetime", 900, stdin=text, PYTHONPATH=BUILD / "python")
    found = [jwt.decode(each, PUBLIC, algorithms=["RS256"]) for each in result.stdout.split()]
    assert [each.pop("exp") - each.pop("iat") for each in found] == [900] * 300, result.stderr
    assert found == claims
    result = run(*command, stdin=text + "\n[]", PYTHONPATH=BUILD / "python")
    assert result.returncode == 1 and "line 600 is not a JSON object" in result.stderr
