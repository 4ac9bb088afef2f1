#!/usr/bin/env python3
"""Held keys in their thousands: the daemon's start, adding them, and rotating them under load.

It needs no GPU. Everything stays on loopback. It exits with 1 if the rotation fails a handshake.
"""

import argparse
import contextlib
import datetime
import itertools
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ROOT = Path(__file__).resolve().parents[1]
NO_GPU = "99"
WORKERS_USER = str(os.geteuid() or "nobody")
PEM = serialization.Encoding.PEM

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
Command = list[str | Path]


def rsa_keys() -> Iterator[Key]:
    """They share their primes, since a thousand honest keys would take minutes to make."""
    primes: list[int] = []
    while True:
        made = rsa.generate_private_key(65537, 2048).private_numbers()
        for p in (made.p, made.q):
            for q in primes:
                d = pow(65537, -1, (p - 1) * (q - 1))
                public = rsa.RSAPublicNumbers(65537, p * q)
                crt = (d % (p - 1), d % (q - 1), pow(q, -1, p))
                numbers = rsa.RSAPrivateNumbers(p, q, d, *crt, public)
                yield numbers.private_key(unsafe_skip_rsa_key_validation=True)
            primes.append(p)


def p256_keys() -> Iterator[Key]:
    while True:
        yield ec.generate_private_key(ec.SECP256R1())


def write_sites(folder: Path, names: list[str], keys: Iterator[Key]) -> dict[str, bytes]:
    """Writes a key and its certificate to NAME.pem, and returns the certificates in DER."""
    folder.mkdir()
    issuer = ed25519.Ed25519PrivateKey.generate()
    now = datetime.datetime.now(datetime.timezone.utc)
    certificates = {}
    for name, key in zip(names, keys, strict=False):
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        certificate = x509.CertificateBuilder(
            subject, subject, key.public_key(), 1, now, now + datetime.timedelta(days=1)
        ).sign(issuer, None)
        plain = serialization.NoEncryption()
        text = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, plain)
        (folder / f"{name}.pem").write_bytes(text + certificate.public_bytes(PEM))
        certificates[name] = certificate.public_bytes(serialization.Encoding.DER)
    return certificates


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.05)


def timed(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3f} s ({min(seconds):.3f} to {max(seconds):.3f})"


class Host(contextlib.ExitStack):
    """A scratch folder with keys and references, and the programs that use them."""

    def __init__(self, build: Path) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.keys, self.references = self.folder / "keys", self.folder / "references"
        self.references.mkdir()
        self.variables = os.environ | {
            "PATH": f"{build}:{os.environ['PATH']}:/usr/sbin:{build}/tools/servers/usr/sbin",
            "OPENSSL_CONF": str(build / "openssl.cnf"),
            "GPUSSL_SOCKET": str(self.folder / "gpussl.sock"),
            "KEYS": str(self.keys),
            "REFERENCES": str(self.references),
        }

    def run(self, command: Command, **variables: str) -> None:
        subprocess.run(command, env=self.variables | variables, check=True, stdout=subprocess.PIPE)

    @contextlib.contextmanager
    def running(self, command: Command) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(command, env=self.variables, stderr=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextlib.contextmanager
    def daemon(self) -> Iterator[None]:
        group = ["--group", "nogroup"] if os.geteuid() == 0 else []
        command: Command = ["gpussl", "serve", "--device", NO_GPU, "--keys", self.keys, *group]
        with self.running(command) as process:
            if not any(b"serving" in line for line in process.stderr or ()):
                raise SystemExit("the daemon did not start")
            yield

    def add(self, names: list[str], folder: Path) -> None:
        files: Command = ["--in", folder / "{}.pem", "--out", self.references / "{}.pem"]
        self.run(
            ["gpussl", "key", "add", "--keys", self.keys, "--allow", WORKERS_USER, *files, *names]
        )

    def sign(self, name: str) -> None:
        self.run(["openssl", "dgst", "-sign", self.references / f"{name}.pem", os.devnull])


def measure_start(options: argparse.Namespace) -> None:
    with Host(options.build) as host:
        write_sites(host.folder / "new", ["www"], rsa_keys())
        host.add(["www"], host.folder / "new")
        for number in range(options.keys - 1):
            shutil.copy(host.keys / "www.key", host.keys / f"copy{number}.key")
        first, later = [], []
        for _ in range(options.rounds):
            start = time.monotonic()
            with host.daemon():
                host.sign("www")
                first.append(time.monotonic() - start)
                later.append(timed(lambda: host.sign("www")))
    title = f"From the daemon's start with {options.keys:,} keys to the end of `openssl dgst -sign`"
    print(f"| {title} | {spread(first)} |")
    print(f"| The same command, with the daemon running | {spread(later)} |", flush=True)


def measure_adding(options: argparse.Namespace) -> None:
    names = [f"site{number}.test" for number in range(options.sites)]
    for kind, keys in (("RSA-2048", rsa_keys()), ("P-256", p256_keys())):
        with Host(options.build) as source:
            write_sites(source.folder / "new", names, keys)
            seconds = []
            for _ in range(options.rounds):
                with Host(options.build) as host, host.daemon():
                    start = time.monotonic()
                    host.add(names, source.folder / "new")
                    seconds.append(time.monotonic() - start)
                    host.sign(names[-1])
        title = f"Adding {len(names)} {kind} keys with their certificates, in one command"
        print(f"| {title} | {spread(seconds)} |", flush=True)


class Load(contextlib.ExitStack):
    """Threads that make one handshake after another, with each site in turn."""

    def __init__(self, port: int, names: list[str]) -> None:
        super().__init__()
        self.port, self.names = port, itertools.cycle(names)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.check_hostname, self.context.verify_mode = False, ssl.CERT_NONE
        self.outcomes: list[OSError | None] = []
        self.served: dict[str, bytes | None] = {}
        self.stop = threading.Event()
        for _ in range(4):
            thread = threading.Thread(target=self.shake_hands)
            thread.start()
            self.callback(thread.join)
        self.callback(self.stop.set)

    def shake_hands(self) -> None:
        while not self.stop.is_set():
            name = next(self.names)
            try:
                with (
                    socket.create_connection(("127.0.0.1", self.port), timeout=60) as raw,
                    self.context.wrap_socket(raw, server_hostname=name) as tls,
                ):
                    self.served[name] = tls.getpeercert(binary_form=True)
                self.outcomes.append(None)
            except OSError as error:
                self.outcomes.append(error)


def start_nginx(host: Host, names: list[str]) -> tuple[int, list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (host.folder / "nginx.conf").write_text(
        "daemon off; pid nginx.pid; user nobody nogroup; worker_processes 2; events {}\n"
        "http { access_log off; server_names_hash_max_size 65536;\n"
        + "".join(f"{kind}_temp_path temp;\n" for kind in kinds)
        + "".join(
            f"server {{ listen 127.0.0.1:{port} ssl; server_name {name};"
            f" ssl_certificate references/{name}.pem;"
            f" ssl_certificate_key references/{name}.pem; }}\n"
            for name in names
        )
        + "}\n"
    )
    nginx = ["nginx", "-p", str(host.folder), "-c", "nginx.conf", "-e", "error.log"]
    host.enter_context(host.running([*nginx]))
    wait_until((host.folder / "nginx.pid").exists, "nginx to start")
    return port, nginx


def measure_rotation(options: argparse.Namespace) -> None:
    names = [f"site{number}.test" for number in range(options.sites)]
    both = itertools.chain.from_iterable(zip(rsa_keys(), p256_keys(), strict=True))
    with Host(options.build) as host:
        old = write_sites(host.folder / "old", names, both)
        new = write_sites(host.folder / "new", names, both)
        host.add(names, host.folder / "old")
        host.enter_context(host.daemon())
        port, nginx = start_nginx(host, names)
        rotate: Command = [ROOT / "examples/keys/rotate.sh", host.folder / "new"]
        check, reload = (" ".join([*nginx, words]) for words in ("-q -t", "-s reload"))
        with Load(port, names) as load:
            wait_until(lambda: load.served == old, "every old key to sign")
            before = len(load.outcomes)
            seconds = timed(lambda: host.run(rotate, CHECK=check, RELOAD=reload))
            wait_until(lambda: load.served == new, "every new key to sign")
    failures = [error for error in load.outcomes if error]
    title = f"Rotating the keys of {len(names)} nginx sites, half RSA-2048 and half P-256"
    print(f"| {title} | {seconds:.1f} s |")
    print(
        f"| Handshakes that failed meanwhile | {len(failures)} of {len(load.outcomes) - before} |"
    )
    if failures:
        raise SystemExit(f"the first failure: {failures[0]}")


def main() -> None:
    sections = {"start": measure_start, "add": measure_adding, "rotate": measure_rotation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default=ROOT / "build")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--keys", type=int, default=10_000, help="at the daemon's start")
    parser.add_argument("--sites", type=int, default=500, help="to add, and to rotate")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"\nMany held keys, with no GPU; a range is that of {options.rounds} rounds\n")
    print("| What | Result |\n|---|---|", flush=True)
    for name in options.only:
        sections[name](options)


if __name__ == "__main__":
    main()
