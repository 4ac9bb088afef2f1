"""nginx and HAProxy serve with a reference of each kind as with its file, and lack the key."""

import contextlib
import functools
import os
import re
import shutil

import pytest
from proxy import Proxy
from support import BUILD, free_ports, needs_root, run
from test_held_keys import search

pytestmark = needs_root

NEWEST = BUILD / "tools/openssl-3"
KEYS = {
    "rsa": "rsa:2048",
    "rsa-pss": "rsa-pss -pkeyopt rsa_keygen_bits:2048",
    "p256": "ec -pkeyopt ec_paramgen_curve:P-256",
    "p384": "ec -pkeyopt ec_paramgen_curve:P-384",
    "p521": "ec -pkeyopt ec_paramgen_curve:P-521",
    "ed25519": "ed25519",
}
NEWEST_KEYS = {f"mldsa{level}": f"ML-DSA-{level}" for level in (44, 65, 87)}

TLS13, TLS12 = "-tls1_3", "-tls1_2"
KEY_TRANSPORT = f"{TLS12} -cipher AES128-GCM-SHA256"
# Each visit has the site's keys, the client's options, and the key that should answer.
VISITS = [
    *(((key,), version, key) for key in KEYS for version in (TLS13, TLS12)),
    (("rsa",), f"{TLS12} -sigalgs rsa_pkcs1_sha384", "rsa"),
    (("rsa",), KEY_TRANSPORT, "rsa"),
    # HAProxy chooses by the ciphers and signatures of TLS 1.2, which browsers offer too.
    (("rsa", "p256"), "", "p256"),
    (("rsa", "p256"), f"{TLS13} -sigalgs rsa_pss_rsae_sha256:rsa_pkcs1_sha256", "rsa"),
    (("rsa", "p256"), f"{TLS12} -cipher ECDHE-ECDSA-AES128-GCM-SHA256", "p256"),
    (("rsa", "p256"), f"{TLS12} -cipher ECDHE-RSA-AES128-GCM-SHA256", "rsa"),
]
NEWEST_VISITS = [((key,), TLS13, key) for key in NEWEST_KEYS]


class OpenSsl:
    """The system's, or the newest in its place for every program."""

    def __init__(self, newest):
        self.program = NEWEST / "bin/openssl" if newest else "openssl"
        self.variables = {"LD_LIBRARY_PATH": NEWEST / "lib"} if newest else {}
        self.keys = KEYS | NEWEST_KEYS if newest else KEYS
        self.visits = VISITS + NEWEST_VISITS if newest else VISITS

    def run(self, words, stdin=""):
        variables = self.variables | {"OPENSSL_CONF": os.devnull}
        result = run(self.program, *words.split(), stdin=stdin, **variables)
        assert result.returncode == 0, f"{words}\n{result.stderr}"
        return result


@functools.cache
def make_key(key):
    """Returns a key and its certificate in PEM, and pieces of its secret numbers in both orders."""
    openssl = OpenSsl(key in NEWEST_KEYS)
    request = f"req -x509 -nodes -keyout - -subj /O={key}/CN=held.test"
    both = openssl.run(f"{request} -newkey {openssl.keys[key]}").stdout
    text = openssl.run("pkey -text -noout", both).stdout
    parts = set()
    for name, digits in re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE):
        number = bytes.fromhex(digits.replace(":", "")).lstrip(b"\0")
        if name not in ("modulus", "pub"):
            # The start of an ML-DSA key is public.
            for ordered in (number[-64:], number[-64:][::-1]):
                parts |= {ordered[at : at + 16] for at in range(0, len(ordered) - 15, 16)}
    return both, parts


@contextlib.contextmanager
def serving(kind, folder, daemon, openssl, files):
    """Yields the proxy, and each site's port. `files` has each key's file or its reference."""
    proxy = Proxy(kind, folder, daemon.device)
    proxy.variables |= openssl.variables | {"WORKERS": 1, "BUILD_DIR": folder}
    # The build's configuration copies the host's, which may rule out ML-DSA.
    (folder / "gpussl").symlink_to(BUILD / "gpussl")
    (folder / "openssl.cnf").touch()
    assert run(BUILD / "gpussl", "enable", "--config", folder / "openssl.cnf").returncode == 0
    sites = {keys for keys, _, _ in openssl.visits}
    taken = {proxy.port, proxy.variables["BACKEND_PORT"]}
    ports = dict(zip(sites, set(free_ports(len(sites) + 2)) - taken, strict=False))
    for keys, port in ports.items():
        pairs = "".join(
            f"ssl_certificate {files[k]}; ssl_certificate_key {files[k]};" for k in keys
        )
        proxy.add_configuration(
            nginx=f"server {{ listen 127.0.0.1:{port} ssl; {pairs} return 200 hello; }}",
            haproxy=f"frontend site{port}\n bind 127.0.0.1:{port} ssl"
            + "".join(f" crt {files[key]}" for key in keys)
            + "\n http-request return status 200 content-type text/plain string hello",
        )
    try:
        proxy.start()
        yield proxy, ports
    finally:
        proxy.stop()


def visit_all(openssl, ports, folder):
    """Returns what a client without gpussl says of each handshake."""
    summaries = []
    for keys, options, key in openssl.visits:
        client = f"s_client -brief -ign_eof -connect 127.0.0.1:{ports[keys]} -servername held.test"
        trust = f"-verify_return_error -CAfile {folder / key}.pem"
        result = openssl.run(f"{client} {trust} {options}", "GET / HTTP/1.0\r\n\r\n")
        assert result.stdout.endswith("hello") and "Verification: OK" in result.stderr
        # How the server hangs up is no part of the handshake.
        summaries.append([line for line in result.stderr.splitlines() if ":error:" not in line])
    return summaries


def keys_in(pids, openssl):
    parts = {key: make_key(key)[1] for key in openssl.keys}
    found = set().union(*(search(pid, set().union(*parts.values())) for pid in pids))
    return {key for key in parts if parts[key] & found}


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        *((kind, "system") for kind in ("nginx", "haproxy", "haproxy-async")),
        *((kind, "newest") for kind in ("nginx", "haproxy")),
    ],
)
def test_references_of_each_kind(kind, version, folder, daemon):
    if not shutil.which(kind.split("-")[0], path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip(f"{kind} is not installed")
    if version == "newest" and not NEWEST.exists():
        pytest.skip("tests/run.sh programs fetches the newest OpenSSL 3")
    openssl = OpenSsl(version == "newest")
    files, references = (
        {key: folder / f"{key}.{end}" for key in openssl.keys} for end in ("pem", "ref")
    )
    for key in openssl.keys:
        files[key].write_text(make_key(key)[0])
        add = ["key", "add", key, "--keys", folder / "keys", "--allow", "nobody"]
        result = run(
            BUILD / "gpussl",
            *add,
            "--in",
            files[key],
            "--out",
            references[key],
            **openssl.variables,
        )
        assert result.returncode == 0, result.stderr
    daemon.options += ["--keys", folder / "keys"]
    for name in ("files", "references"):
        (folder / name).mkdir()
        daemon.options += ["--socket", folder / name / "gpussl.sock"]
    daemon.start(**openssl.variables)

    with serving(kind, folder / "files", daemon, openssl, files) as (proxy, ports):
        expected = visit_all(openssl, ports, folder)
        # This shows that the search can find each key.
        assert keys_in(proxy.workers(), openssl) == set(openssl.keys)
    with serving(kind, folder / "references", daemon, openssl, references) as (proxy, ports):
        assert visit_all(openssl, ports, folder) == expected
        assert keys_in({proxy.master(), *proxy.workers()}, openssl) == set()

    on_device = sum(key not in ("p521", "ed25519") for _, _, key in openssl.visits)
    held = daemon.status()["held_keys"]
    assert (held["device"], held["cpu"]) == (on_device, len(openssl.visits) - on_device)
