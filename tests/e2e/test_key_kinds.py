"""The shell and Python with keys of every kind, each from its file and by a reference."""

import base64
import contextlib
import copy
import datetime
import hashlib
import os
import re
import shutil
import sys
import textwrap

import pytest
from rsa_files import openssl
from support import BUILD, Daemon, eventually, run

sys.path.insert(0, str(BUILD / "python"))
need = __import__ if "CI" in os.environ else pytest.importorskip
gpussl, jwt, np = need("gpussl"), need("jwt"), need("numpy")
need("cryptography")
from cryptography import x509  # noqa: E402
from cryptography.exceptions import UnsupportedAlgorithm  # noqa: E402
from cryptography.hazmat.primitives import hashes, serialization  # noqa: E402
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils  # noqa: E402
from cryptography.hazmat.primitives.serialization import pkcs12  # noqa: E402

NO_GPU = "99"
SHA256 = hashes.SHA256()
PSS = padding.PSS(padding.MGF1(SHA256), 32)
OAEP = padding.OAEP(padding.MGF1(SHA256), SHA256, None)
PKCS8 = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
MESSAGES = [b"first", "é and spaces ".encode(), b"x" * 100_000]
DIGESTS = [hashlib.sha256(each).digest() for each in MESSAGES]
KEYS = {
    "rsa": rsa.generate_private_key(65537, 2048),
    "p256": ec.generate_private_key(ec.SECP256R1()),
    "p384": ec.generate_private_key(ec.SECP384R1()),
    "p521": ec.generate_private_key(ec.SECP521R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate(),
}
# What each kind's public key takes, besides the signature and the message.
VERIFY = {"rsa": [padding.PKCS1v15(), SHA256], "ed25519": []}
NEW_OPENSSL = BUILD / "tools" / "openssl-3" / "lib"


def pem_of(key):
    return key.private_bytes(serialization.Encoding.PEM, *PKCS8)


def verify(kind, signatures, messages=MESSAGES):
    for signature, message in zip(signatures, messages, strict=True):
        KEYS[kind].public_key().verify(signature, message, *VERIFY.get(kind, [ec.ECDSA(SHA256)]))


def der_of(raw):
    half = len(raw) // 2
    return utils.encode_dss_signature(int.from_bytes(raw[:half]), int.from_bytes(raw[half:]))


def launchers():
    """The ways to start `sign`: alone, and on two ranks where there is Open MPI."""
    found = [[BUILD / "gpussl"]]
    if (BUILD / "gpussl-mpi").exists() and shutil.which("mpirun"):
        from test_mpi import MPIRUN

        if "lo" not in MPIRUN or "(Open MPI) 4" in run("mpirun", "--version").stdout:
            found.append([*MPIRUN, "-n", 2, BUILD / "gpussl-mpi"])
    return found


class Keys:
    """Gives each key as its file, or as a reference to a daemon's copy."""

    def __init__(self, folder, is_held, device=NO_GPU):
        self.folder, self.is_held = folder, is_held
        self.daemon = Daemon(folder / "gpussl.sock", device)
        self.daemon.options += ["--keys", folder / "keys"]
        self.variables = {"GPUSSL_SOCKET": self.daemon.socket}
        self.engine = gpussl.Engine(socket=self.daemon.socket, device=NO_GPU)

    def file(self, name, pem=None, *options):
        path = self.folder / f"{name}.pem"
        path.write_bytes(pem or pem_of(KEYS[name]))
        if not self.is_held:
            return path
        reference = path.with_suffix(".ref")
        self.manage(
            "add", name, "--in", path, "--out", reference, "--allow", os.geteuid(), *options
        )
        path.unlink()
        if not self.daemon.process:
            self.daemon.start(**self.variables)
        return reference

    def manage(self, *words):
        command = [BUILD / "gpussl", "key", *words, "--keys", self.folder / "keys"]
        result = run(*command, **self.variables)
        assert result.returncode == 0, result.stderr

    def load(self, *arguments):
        return self.engine.load_key(self.file(*arguments))

    def shell(self, operation, key, *options, data, launcher=(BUILD / "gpussl",)):
        (self.folder / "in").write_bytes(data)
        files = ["--key", key, "--in", self.folder / "in", "--out", self.folder / "out"]
        return run(*launcher, operation, *files, *options, **self.variables)

    def outputs(self, *arguments, **options):
        """The arguments must ask for base64."""
        result = self.shell(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return list(map(base64.b64decode, (self.folder / "out").read_bytes().split()))

    def signed_lines(self, key, *options, **more):
        data = b"\r\n".join(MESSAGES)
        return self.outputs(
            "sign", key, "--messages", "--format=base64", *options, data=data, **more
        )

    def close(self):
        self.engine.close()
        self.daemon.kill()


@pytest.fixture(params=["file", "reference"])
def keys(request, folder):
    keys = Keys(folder, request.param == "reference")
    yield keys
    keys.close()


@pytest.mark.parametrize("kind", KEYS)
def test_every_kind_signs_messages(keys, kind):
    path = keys.file(kind)
    verify(kind, keys.signed_lines(path, *["--padding", "pkcs1"] * (kind == "rsa")))
    key = keys.engine.load_key(path)
    verify(kind, key.sign_messages([*MESSAGES, b""]), [*MESSAGES, b""])
    verify(kind, [key.sign_messages(MESSAGES[0])], MESSAGES[:1])
    assert key.is_held == keys.is_held
    assert serialization.load_der_public_key(key.public_der) == KEYS[kind].public_key()
    assert key.kind == {"rsa": "rsa", "ed25519": "eddsa"}.get(kind, "ecdsa")
    assert keys.engine.stats()[key.kind]["cpu"] == 5


@pytest.mark.parametrize(("kind", "size"), [("p256", 64), ("p384", 96), ("p521", 132)])
def test_ecdsa_signs_digests_in_either_encoding(keys, kind, size):
    path = keys.file(kind)
    data = b"\n".join(map(base64.b64encode, DIGESTS))
    verify(kind, keys.outputs("sign", path, "--format=base64", data=data))
    raw = keys.outputs("sign", path, "--format=base64", "--encoding=raw", data=data)
    verify(kind, map(der_of, raw))
    assert {len(each) for each in raw} == {size}

    key = keys.engine.load_key(path)
    verify(kind, key.sign(DIGESTS))
    array = np.frombuffer(b"".join(DIGESTS), np.uint8).reshape(3, 32)
    rows = key.sign(array, encoding="raw")
    assert rows.shape == (3, size)
    verify(kind, [der_of(bytes(row)) for row in rows])
    lengths = np.zeros(3, np.int64)
    rows = key.sign(array, lengths=lengths)
    verify(kind, [bytes(row[:length]) for row, length in zip(rows, lengths, strict=True)])
    with pytest.raises(gpussl.ArgumentError, match="differ in length"):
        key.sign(array)
    [signature] = key.sign_messages([b"m"], digest="sha512")
    KEYS[kind].public_key().verify(signature, b"m", ec.ECDSA(hashes.SHA512()))


def test_rsa_has_every_padding(keys):
    path, public = keys.file("rsa"), KEYS["rsa"].public_key()
    key = keys.engine.load_key(path)
    for signatures in (keys.signed_lines(path, "--padding=pss"), key.sign(DIGESTS, "pss")):
        for signature, message in zip(signatures, MESSAGES, strict=True):
            public.verify(signature, message, PSS, SHA256)
    sealed = public.encrypt(b"secret", OAEP)
    options = ["--padding=oaep", "--digest=sha256", "--format=base64"]
    assert keys.outputs("decrypt", path, *options, data=base64.b64encode(sealed)) == [b"secret"]
    bad = [bytes(255) + b"\2", b"\xff" * 256]
    assert key.decrypt([sealed, *bad], "oaep", "sha256", skip_bad=True) == [b"secret", None, None]

    # Implicit rejection gives the same message wherever the key is.
    own = gpussl.Engine(offload="never").load_key(KEYS["rsa"])
    sealed = [public.encrypt(b"secret", padding.PKCS1v15()), bad[0]]
    assert key.decrypt(sealed, "pkcs1") == [b"secret", *own.decrypt(bad[:1], "pkcs1")]
    assert key.sign(DIGESTS, "x931") == own.sign(DIGESTS, "x931")


def test_an_rsa_pss_key_keeps_to_its_restrictions(keys):
    wishes = ["bits:1024", "md:sha384", "mgf1_md:sha1", "saltlen:60"]
    options = [f"rsa_{'pss_' * (x != wishes[0])}keygen_{x}" for x in wishes]
    pem = openssl(
        "genpkey", "-algorithm", "RSA-PSS", *(y for x in options for y in ("-pkeyopt", x))
    )
    public = serialization.load_der_public_key(
        openssl("pkey", "-pubout", "-outform", "DER", stdin=pem)
    )
    path = keys.file("pss", pem)
    key = keys.engine.load_key(path)
    restricted = padding.PSS(padding.MGF1(hashes.SHA1()), 60)
    for signatures in (keys.signed_lines(path), key.sign_messages(MESSAGES)):
        for signature, message in zip(signatures, MESSAGES, strict=True):
            public.verify(signature, message, restricted, hashes.SHA384())
    for wish, cause in [
        ({"padding": "pkcs1"}, "only for PSS"),
        ({"digest": "sha256"}, "restricted to another digest"),
        ({"salt_length": 48}, "restricted to a longer salt"),
    ]:
        with pytest.raises(gpussl.Error, match=cause):
            key.sign_messages(MESSAGES, **wish)
    result = keys.shell("sign", path, "--digest=sha256", data=DIGESTS[0])
    assert result.returncode == 1 and "restricted to another digest" in result.stderr


def ml_dsa_key(level):
    mldsa = pytest.importorskip("cryptography.hazmat.primitives.asymmetric.mldsa")
    return getattr(mldsa, f"MLDSA{level}PrivateKey").generate()


def has_ml_dsa():
    return b"ML-DSA" in openssl("list", "-signature-algorithms")


@pytest.mark.parametrize("level", [44, 65, 87])
def test_ml_dsa_signs_with_a_new_openssl(keys, level):
    if not has_ml_dsa():
        if not NEW_OPENSSL.exists():
            pytest.skip("needs OpenSSL 3.5 or later")
        keys.variables["LD_LIBRARY_PATH"] = NEW_OPENSSL
    private = ml_dsa_key(level)
    path = keys.file("mldsa", pem_of(private))
    for signature, message in zip(keys.signed_lines(path), MESSAGES, strict=True):
        private.public_key().verify(signature, message)
    script = f"""
        import gpussl
        key = gpussl.Engine().load_key("{path}")
        print(key.kind, key.sign_messages([b""])[0].hex(), key.as_cryptography().sign(b"m").hex())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = run(*command, PYTHONPATH=BUILD / "python", **keys.variables)
    assert result.stdout.startswith("mldsa "), result.stderr
    for signature, message in zip(result.stdout.split()[1:], [b"", b"m"], strict=True):
        private.public_key().verify(bytes.fromhex(signature), message)


def test_a_key_of_another_kind_or_a_damaged_one_gets_its_cause(folder):
    der = KEYS["p256"].private_bytes(serialization.Encoding.DER, *PKCS8)
    other = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.DER, *PKCS8
    )
    modulus = KEYS["rsa"].public_key().public_numbers().n
    whole = KEYS["rsa"].private_bytes(serialization.Encoding.DER, *PKCS8)
    cases = [
        (pem_of(ec.generate_private_key(ec.SECP256K1())), "its curve is secp256k1; gpussl takes"),
        (openssl("genpkey", "-algorithm", "x25519"), "its algorithm is X25519; gpussl takes"),
        (der[:-64] + other[-64:], "its halves do not match"),
        (whole.replace(modulus.to_bytes(256), (modulus + 2).to_bytes(256)), "key is damaged"),
        (whole.replace(modulus.to_bytes(256), (modulus + 1).to_bytes(256)), "key is damaged"),
    ]
    if not has_ml_dsa():
        cases.append((pem_of(ml_dsa_key(44)), "ML-DSA-44 needs OpenSSL 3.5 or later"))
    keys = Keys(folder, is_held=False)
    for data, cause in cases:
        path = keys.file("bad", data)
        result = keys.shell("sign", path, "--messages", "--padding=pss", data=b"m")
        assert result.returncode == 1 and cause in result.stderr, result.stderr
        with pytest.raises(gpussl.ArgumentError, match=cause):
            keys.engine.load_key(path).sign_messages([b"m"])
    assert not (folder / "out").exists()


def test_what_a_kind_does_not_offer_is_refused(keys):
    paths = {kind: keys.file(kind) for kind in ("rsa", "p256", "ed25519")}
    for kind, words, cause in [
        ("rsa", "sign", "--padding is missing"),
        ("rsa", "sign --padding pss --encoding der", "--encoding is for ECDSA alone"),
        ("p256", "sign --padding pkcs1", "--padding is for RSA alone, and .* for P-256"),
        ("p256", "decrypt", "only RSA decrypts"),
        ("ed25519", "sign", "--messages is missing"),
        ("ed25519", "sign --messages --digest sha512", "--digest is for RSA and ECDSA alone"),
    ]:
        operation, *options = words.split()
        result = keys.shell(operation, paths[kind], *options, data=DIGESTS[0])
        assert result.returncode == 2 and re.search(cause, result.stderr), result.stderr

    by_rsa, by_p256, by_ed25519 = map(keys.engine.load_key, paths.values())
    for call, cause in [
        (lambda: by_rsa.sign(DIGESTS, encoding="raw"), "encoding is for ECDSA alone"),
        (lambda: by_rsa.sign_messages(MESSAGES, "none"), "needs a padding"),
        (lambda: by_p256.sign(DIGESTS, "pkcs1"), "padding is for RSA alone"),
        (lambda: by_p256.sign(MESSAGES), "item 0: the input is not as long as the digest"),
        (lambda: by_p256.sign(MESSAGES, digest=None), "item 2: a digest has 1 to 64 bytes"),
        (lambda: by_p256.decrypt(DIGESTS), "only RSA decrypts"),
        (lambda: by_ed25519.sign(DIGESTS), "use sign_messages"),
        (lambda: by_ed25519.sign_messages(MESSAGES, digest="sha512"), "has its own hash"),
        (lambda: by_ed25519.sign_messages([b"", bytes((16 << 20) + 1)]), "item 1: .* 16 MiB"),
    ]:
        with pytest.raises(gpussl.Error, match=cause):
            call()
    verify("ed25519", by_ed25519.sign_messages([bytes(16 << 20)]), [bytes(16 << 20)])


def test_whole_messages_keep_their_order_over_chunks_and_ranks(keys):
    path = keys.file("ed25519")
    # The long ones are more than a chunk holds.
    lines = [b"%d" % i * (1 + i % 7) for i in range(500)] + [
        b"%d" % i * 500_000 for i in range(10, 30)
    ]
    expected = list(map(KEYS["ed25519"].sign, lines))
    for launcher in launchers():
        options = {"data": b"\n".join(lines), "launcher": launcher}
        assert keys.outputs("sign", path, "--messages", "--format=base64", **options) == expected


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [
        ("RS256", "rsa"),
        ("PS256", "rsa"),
        ("ES256", "p256"),
        ("ES384", "p384"),
        ("ES512", "p521"),
        ("EdDSA", "ed25519"),
    ],
)
def test_pyjwt_takes_the_key(keys, algorithm, kind):
    key = keys.load(kind)
    token = jwt.encode({"sub": "é"}, key.as_cryptography(), algorithm)
    assert jwt.decode(token, KEYS[kind].public_key(), [algorithm]) == {"sub": "é"}
    assert keys.engine.stats()[key.kind]["cpu"] == 1


@pytest.mark.parametrize("kind", ["rsa", "p256", "ed25519"])
def test_cryptography_signs_a_certificate_and_cannot_export_the_key(keys, kind):
    private = copy.deepcopy(keys.load(kind).as_cryptography())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, now, now)
    certificate = builder.sign(private, None if kind == "ed25519" else SHA256)
    verify(kind, [certificate.signature], [certificate.tbs_certificate_bytes])
    for export in (
        lambda: pem_of(private),
        lambda: pkcs12.serialize_key_and_certificates(None, private, None, None, PKCS8[1]),
    ):
        with pytest.raises(TypeError):
            export()


def test_cryptography_s_paddings_are_kept_or_refused(keys):
    private, public = keys.load("rsa").as_cryptography(), KEYS["rsa"].public_key()
    longest = padding.PSS(padding.MGF1(SHA256), padding.PSS.MAX_LENGTH)
    signature = private.sign(DIGESTS[0], longest, utils.Prehashed(SHA256))
    public.verify(signature, MESSAGES[0], padding.PSS(padding.MGF1(SHA256), 222), SHA256)
    for scheme in (OAEP, padding.PKCS1v15()):
        assert private.decrypt(public.encrypt(b"secret", scheme), scheme) == b"secret"
    with pytest.raises(ValueError, match="bad padding"):
        private.decrypt(bytes(256), OAEP)
    for call in (
        lambda: private.sign(b"", PSS, hashes.SHA384()),
        lambda: private.decrypt(bytes(256), padding.OAEP(padding.MGF1(SHA256), SHA256, b"label")),
    ):
        with pytest.raises(UnsupportedAlgorithm):
            call()


@pytest.fixture
def held(folder):
    keys = Keys(folder, is_held=True)
    yield keys
    keys.close()


def test_the_daemon_s_device_signs_and_the_caller_starts_none(folder, device):
    count = 12 if device == "emulator" else 50_000
    private = rsa.generate_private_key(65537, 1024)
    expected = private.sign(MESSAGES[0], *VERIFY["rsa"])
    with contextlib.closing(Keys(folder, is_held=True, device=device)) as keys:
        keys.variables |= {"GPUSSL_OFFLOAD": "always", "GPUSSL_DEADLINE_MS": 60000}
        path = keys.file("small", pem_of(private))
        result = keys.shell("sign", path, "--padding=pkcs1", data=DIGESTS[0] * count)
        assert f"{count} on a device, 0 on the CPU" in result.stderr
        assert (folder / "out").read_bytes() == expected * count

        sealed = private.public_key().encrypt(b"secret", padding.PKCS1v15())
        script = f"""
            import gpussl
            engine = gpussl.Engine(device="{device}")
            key = engine.load_key("{path}")
            assert key.sign_messages([{MESSAGES[0]}] * {count}) == [{expected}] * {count}
            assert key.decrypt([{sealed}], "pkcs1") == [b"secret"]
            stats, maps = engine.stats(), open("/proc/self/maps").read()
            print(stats["rsa"]["device"], stats["devices"], "libcuda" in maps)
        """
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = run(*command, PYTHONPATH=BUILD / "python", **keys.variables)
        assert result.stdout == f"{count + 1} [] False\n", result.stderr
        assert keys.daemon.operations() == 2 * count + 1


def test_references_as_people_keep_them_and_bad_ones(held):
    path = held.file("p256")
    text = path.read_bytes()
    der = base64.b64decode(b"".join(text.splitlines()[2:-1]))
    for form in [
        text.decode(),
        b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n  "),
        text.replace(b"\n", b"\r"),
        text.decode().encode("utf-16"),
        der,
    ]:
        verify("p256", held.engine.load_key(form).sign(DIGESTS))
    for form, cause in [
        (text[:-100], "cannot be used: it is damaged"),
        (der[:-1], "cannot be used: it is damaged"),
        (text + pem_of(KEYS["rsa"]), "a reference and another key"),
    ]:
        with pytest.raises(gpussl.ArgumentError, match=cause):
            held.engine.load_key(form)

    # The same name, with another key's public half.
    other = ec.generate_private_key(ec.SECP256R1()).public_key()
    point = other.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    )
    path.write_bytes(der[:-65] + point)
    with pytest.raises(gpussl.DaemonError, match="p256"):
        held.engine.load_key(path)
    result = held.shell("sign", path, data=DIGESTS[0])
    assert result.returncode == 1 and "p256" in result.stderr


def test_a_key_that_is_removed_or_may_only_sign_is_refused_with_the_cause(held):
    path = held.file("rsa", None, "--sign-only")
    key = held.engine.load_key(path)
    verify("rsa", key.sign(DIGESTS))
    sealed = KEYS["rsa"].public_key().encrypt(b"secret", OAEP)
    with pytest.raises(gpussl.DaemonError, match="only sign"):
        key.decrypt([sealed], digest="sha256", skip_bad=True)
    result = held.shell("decrypt", path, "--padding=oaep", "--digest=sha256", data=sealed)
    assert result.returncode == 1 and re.search("block 0 of .*only sign", result.stderr)
    assert not (held.folder / "out").exists()

    kept = held.load("p256")
    held.manage("remove", "rsa")
    with pytest.raises(gpussl.DaemonError, match="rsa"):
        key.sign(DIGESTS)
    verify("p256", kept.sign(DIGESTS))


def test_an_engine_says_when_the_daemon_is_away_and_finds_it_again(held):
    path = held.file("ed25519")
    with gpussl.Engine(socket=held.daemon.socket, key_wait_ms=200) as engine:
        key = engine.load_key(path)
        held.daemon.kill()
        for call in (lambda: key.sign_messages(MESSAGES * 2000), lambda: engine.load_key(path)):
            with pytest.raises(gpussl.DaemonError, match="daemon"):
                call()
        held.daemon.start()

        def signatures():
            with contextlib.suppress(gpussl.DaemonError):
                return key.sign_messages(MESSAGES)

        verify("ed25519", eventually(signatures))
    with pytest.raises(gpussl.DaemonError, match="socket"):
        gpussl.Engine(socket="none").load_key(path)
