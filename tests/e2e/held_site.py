"""A key and its certificate, a folder of held keys, and programs that use them."""

import contextlib
import hashlib
import json
import os
import socket
import ssl
import subprocess

from support import BUILD, environment, eventually, free_ports, run

NO_GPU = "99"
NOBODY = 65534
ALLOW_SELF = ["--allow", os.geteuid()] if os.geteuid() != 0 else []
KINDS = {
    "rsa2048": ["rsa:2048"],
    "pss": ["rsa-pss", "-pkeyopt", "rsa_keygen_bits:2048"],
    "p256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "p384": ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "p521": ["ec", "-pkeyopt", "ec_paramgen_curve:P-521"],
    "ed25519": ["ed25519"],
}


def succeed(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def expect_failure(result, words, status=None):
    assert result.returncode != 0 and words in result.stderr, result.stderr
    assert status in (None, result.returncode)


def openssl(*words, **options):
    return succeed(run("openssl", *words, **options))


def make_pair(stem, kind="p256", name="held.test"):
    """Writes STEM.key and STEM.crt, and returns their paths."""
    key, certificate = stem.with_name(stem.name + ".key"), stem.with_name(stem.name + ".crt")
    request = ["req", "-x509", "-newkey", *KINDS[kind], "-nodes", "-subj", f"/CN={name}"]
    openssl(*request, "-keyout", key, "-out", certificate)
    return key, certificate


def fingerprint_of(key, *options):
    public = ["openssl", "pkey", "-pubout", "-outform", "DER", "-in", key, *options]
    return hashlib.sha256(subprocess.check_output(public, env=environment())).hexdigest()


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def certificate_at(port, name="held.test"):
    """Returns the certificate for which the server has proved that it has the key, or None."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection(("127.0.0.1", port), timeout=60) as raw,
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(raw, server_hostname=name) as tls,
    ):
        return tls.getpeercert(binary_form=True)
    return None


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Site:
    def __init__(self, folder, daemon, kind="rsa2048"):
        self.folder, self.daemon, self.keys = folder, daemon, folder / "keys"
        self.key, self.certificate = make_pair(folder / "site", kind)
        self.reference = folder / "site.ref"
        self.trusted_user = os.geteuid()
        daemon.options += ["--keys", self.keys]

    def command(self, *words, **options):
        return run(BUILD / "gpussl", "key", *words, "--keys", self.keys, **options)

    def add(self, *options, name="www", key=None, out=None, **variables):
        files = ["--in", key or self.key, "--out", out or self.reference]
        return self.command("add", name, *files, *options, **variables)

    def hold(self, *options, **files):
        succeed(self.add("--allow", NOBODY, *ALLOW_SELF, *options, **files))

    def listed(self, name="www"):
        return json.loads(succeed(self.command("list", name, "--json")))["keys"][0]

    def changes(self):
        return [json.loads(line) for line in (self.keys / "changes.log").read_text().splitlines()]

    def variables(self):
        return {
            "OPENSSL_CONF": BUILD / "openssl.cnf",
            "GPUSSL_SOCKET": self.daemon.socket,
            "GPUSSL_DAEMON_USER": self.trusted_user,
        }

    def client(self, *command, **options):
        return run(*command, **(self.variables() | options))

    def sign(self, key=None, **options):
        return self.client("openssl", "dgst", "-hex", "-sign", key or self.reference, **options)

    def held(self):
        return self.daemon.status()["held_keys"]

    @contextlib.contextmanager
    def server(self, **variables):
        """Runs a program that keeps the key loaded, and gives a test of whether it can sign."""
        (port,) = free_ports(1)
        command = ["openssl", "s_server", "-quiet", "-www", "-accept", f"127.0.0.1:{port}"]
        command += ["-key", self.reference, "-cert", self.certificate]
        settings = environment(**(self.variables() | variables))
        with subprocess.Popen(command, env=settings, stderr=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: is_listening(port), 60)
                yield lambda: certificate_at(port) is not None
            finally:
                process.kill()
