"""OpenSSL's commands take a reference of each kind for a key, on each OpenSSL that is at hand."""

import re
import shutil
import subprocess

import pytest
from held_site import ALLOW_SELF, expect_failure, is_listening, succeed
from support import BUILD, ROOT, Daemon, environment, eventually, free_ports, run

# Each release's prefix, which tests/run.sh fetches, and the build of gpussl that serves it.
RELEASES = {
    "system": (None, BUILD),
    "newest3": (BUILD / "tools/openssl-3", BUILD),
    "newest4": (BUILD / "tools/openssl-4", BUILD / "openssl-4"),
}
KINDS = {
    "rsa": ["RSA", "-pkeyopt", "rsa_keygen_bits:2048"],
    "p256": ["EC", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "ed25519": ["ED25519"],
    "mldsa44": ["ML-DSA-44"],
}


class Release:
    """Runs one OpenSSL's commands in a folder, whose files the words name as @NAME."""

    def __init__(self, name, folder):
        prefix, self.build = RELEASES[name]
        self.program = prefix / "bin/openssl" if prefix else shutil.which("openssl")
        if prefix and not (self.program.exists() and (self.build / "gpussl.so").exists()):
            pytest.skip(f"needs {prefix} and {self.build}")
        self.folder, self.daemon = folder, Daemon(folder / "gpussl.sock", "emulator")
        self.daemon.options += ["--keys", folder / "keys"]
        self.plain = {"OPENSSL_CONF": "/dev/null"}
        if prefix:
            self.plain["LD_LIBRARY_PATH"] = prefix / "lib"
        self.enabled = self.plain | {
            "OPENSSL_CONF": ROOT / "examples/openssl.cnf",
            "OPENSSL_MODULES": self.build,
            "GPUSSL_SOCKET": self.daemon.socket,
        }
        self.version = tuple(map(int, re.findall(r"\d+", self.stock("version"))[:2]))

    def words(self, line):
        return [self.program, *line.replace("@", f"{self.folder}/").split()]

    def attempt(self, line):
        return run(*self.words(line), **self.enabled)

    def ours(self, line):
        return succeed(self.attempt(line))

    def stock(self, line):
        return succeed(run(*self.words(line), **self.plain))

    def hold(self, kind):
        """Writes @key, its reference @ref, and @message."""
        self.stock(f"genpkey -out @key -algorithm {' '.join(KINDS[kind])}")
        files = ["--in", self.folder / "key", "--out", self.folder / "ref", *ALLOW_SELF]
        add = [self.build / "gpussl", "key", "add", "www", "--keys", self.folder / "keys"]
        succeed(run(*add, *files, **self.plain))
        (self.folder / "message").write_text("a message\n")


@pytest.fixture(params=RELEASES)
def release(request, folder):
    release = Release(request.param, folder)
    yield release
    release.daemon.kill()


def check_public_facts(release):
    for options in ("-pubout", "-text_pub -noout"):
        assert release.ours(f"pkey -in @ref {options}") == release.stock(f"pkey -in @key {options}")
    for command in ("pkey", "pkey -traditional", "pkcs8 -topk8 -nocrypt"):
        result = release.attempt(f"{command} -in @ref")
        assert result.returncode == 1 and result.stdout == ""
    expect_failure(release.attempt("pkey -in @ref"), 'only the gpussl daemon has the key "www"')
    assert "Key is valid" in release.ours("pkey -in @ref -check -noout")


def check_signatures(release, kind):
    release.ours("pkeyutl -sign -rawin -inkey @ref -in @message -out @signature")
    release.stock("pkeyutl -verify -rawin -inkey @key -in @message -sigfile @signature")
    release.ours("pkeyutl -verify -rawin -inkey @ref -in @message -sigfile @signature")
    if kind in ("rsa", "p256") or release.version >= (3, 5):
        release.ours("dgst -sign @ref -out @signature @message")
        release.stock("dgst -prverify @key -signature @signature @message")


def check_certificates(release):
    """Leaves @crt, which is for the key and signed by it."""
    authority = "-addext basicConstraints=critical,CA:TRUE"
    release.ours(f"req -x509 -key @ref -subj /CN=held.test {authority} -out @crt")
    release.stock("verify -check_ss_sig -CAfile @crt @crt")
    release.ours("req -new -key @ref -subj /CN=leaf.test -out @request")
    folder = release.folder
    (folder / "extensions").write_text("basicConstraints = CA:FALSE\n")
    release.ours("x509 -req -in @request -extfile @extensions -CA @crt -CAkey @ref -out @leaf")
    release.stock("verify -CAfile @crt @leaf")

    (folder / "index").touch()
    (folder / "ca.cnf").write_text(
        f"[ca]\ndefault_ca = own\n[own]\ndatabase = {folder}/index\nnew_certs_dir = {folder}\n"
        "rand_serial = yes\ndefault_md = default\npolicy = any\n[any]\ncommonName = supplied\n"
    )
    signer = "ca -config @ca.cnf -batch -cert @crt -keyfile @ref"
    release.ours(f"{signer} -days 1 -in @request -out @leaf")
    release.ours(f"{signer} -gencrl -crldays 1 -out @crl")
    release.stock("verify -CAfile @crt -crl_check -CRLfile @crl @leaf")


def check_cms(release):
    release.ours("cms -sign -md sha512 -signer @crt -inkey @ref -in @message -out @signed")
    assert "a message" in release.stock("cms -verify -CAfile @crt -in @signed")


def check_tls(release):
    """Both ends prove that they have the key."""
    (port,) = free_ports(1)
    both = "-key @ref -cert @crt -CAfile @crt -verify_return_error"
    server = release.words(f"s_server -quiet -www -accept 127.0.0.1:{port} -Verify 1 {both}")
    with subprocess.Popen(server, env=environment(**release.enabled)) as process:
        try:
            eventually(lambda: is_listening(port), 60)
            before = release.daemon.status()["held_keys"]["cpu"]
            client = release.words(f"s_client -quiet -connect 127.0.0.1:{port} {both}")
            page = succeed(run(*client, stdin="GET / HTTP/1.0\n\n", **release.enabled))
            assert "Client certificate" in page
            assert release.daemon.status()["held_keys"]["cpu"] == before + 2
        finally:
            process.kill()


@pytest.mark.parametrize("kind", KINDS)
def test_commands_take_a_reference_for_a_key(release, kind):
    if kind.startswith("mldsa") and release.version < (3, 5):
        pytest.skip("ML-DSA needs OpenSSL 3.5")
    release.hold(kind)
    release.daemon.start(release.build / "gpussl", **release.plain)
    check_public_facts(release)
    check_signatures(release, kind)
    check_certificates(release)
    if kind != "ed25519" or release.version >= (3, 5):
        check_cms(release)
    check_tls(release)


def test_an_old_openssl_says_why_it_cannot_load_mldsa(folder):
    old = Release("system", folder)
    if old.version >= (3, 5):
        pytest.skip("the system's OpenSSL has ML-DSA")
    Release("newest3", folder).hold("mldsa44")
    expect_failure(old.attempt("pkey -in @ref -pubout"), "ML-DSA-44 needs OpenSSL 3.5 or later")
