"""Keys that only the daemon holds, through gpussl key and unchanged programs."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from held_site import ALLOW_SELF, NO_GPU, Site, expect_failure, fingerprint_of
from proxy import Proxy
from support import BUILD, Daemon, environment, eventually, make_certificate, needs_root, run

HELLO = "Hello from the back end."


@pytest.fixture
def site(folder):
    daemon = Daemon(folder / "gpussl.sock", NO_GPU)
    yield Site(folder, daemon)
    daemon.kill()


def test_add_list_and_remove(site):
    original = site.key.read_bytes(), site.key.stat().st_mtime_ns
    assert "There is no key" in site.command("list").stdout
    site.keys.mkdir(0o755)
    assert "No daemon is serving" in site.add(*ALLOW_SELF).stdout
    row = site.command("list").stdout.splitlines()[1].split()
    assert row[:4] == ["www", "2048", fingerprint_of(site.key), "-"]

    site.daemon.start()
    expected = run("openssl", "dgst", "-hex", "-sign", site.key).stdout
    assert site.sign().stdout == expected
    assert "The daemon holds it now" in site.add("--allow", "nobody", *ALLOW_SELF).stdout
    assert site.sign().stdout == expected
    uses, allowed = site.command("list").stdout.splitlines()[1].split()[3:]
    assert uses == "2" and allowed.startswith("root,nobody")
    # The stored file is a key file too, so a key can be taken back.
    assert run("openssl", "dgst", "-hex", "-sign", site.keys / "www.key").stdout == expected

    assert site.command("remove", "www").returncode == 0
    expect_failure(site.sign(), "the daemon does not hold it")
    expect_failure(site.command("remove", "www"), "there is no key www")
    assert (site.key.read_bytes(), site.key.stat().st_mtime_ns) == original


def test_openssl_takes_a_reference_for_a_key(site, folder):
    site.hold()
    site.daemon.start()
    reference, message, sealed = site.reference, folder / "message", folder / "sealed"
    message.write_text("a message")

    def openssl(*words):
        result = site.client("openssl", *words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    request = folder / "request.pem"
    openssl("req", "-new", "-key", reference, "-subj", "/CN=x", "-out", request)
    assert "verify OK" in run("openssl", "req", "-verify", "-noout", "-in", request).stderr
    issuer = ["-CA", site.certificate, "-CAkey", reference, "-out", folder / "issued.pem"]
    openssl("x509", "-req", "-in", request, *issuer)  # This checks the key against the certificate.
    for padding in ("pkcs1", "oaep"):
        options = ["-inkey", reference, "-pkeyopt", f"rsa_padding_mode:{padding}"]
        openssl("pkeyutl", "-encrypt", *options, "-in", message, "-out", sealed)
        assert openssl("pkeyutl", "-decrypt", *options, "-in", sealed) == "a message"
    assert openssl("pkey", "-in", reference, "-pubout") == openssl(
        "pkey", "-in", site.key, "-pubout"
    )
    assert "Key is valid" in openssl("pkey", "-in", reference, "-check", "-noout")
    assert site.held()["cpu"] == 5

    expect_failure(site.client("openssl", "pkey", "-in", reference), "only the gpussl daemon has")
    expect_failure(run("openssl", "dgst", "-sign", reference), "private key from")


SERVER = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1], sys.argv[2])
context.wrap_socket(socket.socket(fileno=0), server_side=True).sendall(b"hello")
"""


def test_python_takes_a_reference_and_checks_it_against_the_certificate(site, folder):
    site.hold()
    site.daemon.start()
    # Another Python may have an OpenSSL of its own.
    python = shutil.which("python3", path="/usr/bin") or sys.executable
    ours, theirs = socket.socketpair()
    variables = environment(OPENSSL_CONF=BUILD / "openssl.cnf", GPUSSL_SOCKET=site.daemon.socket)
    command = [python, "-c", SERVER, site.certificate, site.reference]
    with theirs:
        server = subprocess.Popen(command, stdin=theirs, env=variables)
    context = ssl.create_default_context(cafile=site.certificate)
    with server, context.wrap_socket(ours, server_hostname="held.test") as tls:
        assert tls.recv(5) == b"hello"
    assert site.held()["cpu"] == 1
    command[3] = make_certificate(folder / "other.pem", "other", 2048)
    expect_failure(site.client(*command), "KEY_VALUES_MISMATCH")


@needs_root
def test_only_root_and_allowed_users_may_use_a_key(site, folder):
    module = shutil.copy(BUILD / "gpussl.so", folder)  # The build may be closed to them.
    configuration = folder / "openssl.cnf"
    text = (BUILD / "openssl.cnf").read_text()
    configuration.write_text(text.replace(str(BUILD / "gpussl.so"), module))
    site.add("--allow", 60001)
    site.add("--allow", 60002, name="other", out=folder / "other.ref")
    site.daemon.start()
    assert site.sign().returncode == 0
    assert site.sign(user=60001, OPENSSL_CONF=configuration).returncode == 0
    for user in (60002, 60003):
        refused = site.sign(user=user, OPENSSL_CONF=configuration)
        expect_failure(refused, f'held key "www": uid {user} is not allowed to use it')
    assert site.held() | {"clients": 0} == {"clients": 0, "device": 0, "cpu": 2, "refused": 2}
    assert "gpussl_held_key_refusals_total 2" in site.daemon.ask("--prometheus")
    site.daemon.process.terminate()
    log = site.daemon.process.stderr.read()
    assert all(f'refused openssl (uid {user}) the key "www"' in log for user in (60002, 60003))


def test_credentials_and_files_put_there_by_hand(site, folder):
    site.hold()
    credentials = folder / "credentials"
    credentials.mkdir(0o750)
    (site.keys / "www.key").rename(credentials / "www.key")
    site.daemon.options = []
    site.daemon.start(CREDENTIALS_DIRECTORY=credentials)
    assert site.sign(GPUSSL_OFFLOAD="never").returncode == 0
    site.daemon.kill()

    site.daemon.options = ["--keys", site.keys]
    site.daemon.start()
    (site.keys / "junk.key").write_text("junk")
    shutil.copy(credentials / "www.key", folder / "copy")
    (folder / "copy").rename(site.keys / "www.key")
    eventually(lambda: site.sign().returncode == 0)
    listing = site.command("list")
    assert "www" in listing.stdout and "junk.key: gpussl key add did not write it" in listing.stderr
    shutil.rmtree(site.keys)
    eventually(lambda: site.sign().returncode != 0)


def parts_of(key):
    """Each 16 bytes of each secret number in both orders, and the secret lines of the file."""
    text = run("openssl", "pkey", "-in", key, "-text", "-noout").stdout
    numbers = dict(re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE))
    parts = {line.encode() for line in key.read_text().splitlines()[8:-2]}
    for name in ("privateExponent", "prime1", "prime2", "exponent1", "exponent2", "coefficient"):
        number = bytes.fromhex(numbers[name].replace(":", "")).lstrip(b"\0")
        for ordered in (number, number[::-1]):
            parts |= {ordered[at : at + 16] for at in range(0, len(ordered) - 15, 16)}
        if name == "privateExponent":  # Implicit rejection is keyed by this.
            parts.add(hashlib.sha256(number.rjust(256, b"\0")).digest())
    return parts


def search(pid, parts):
    """Returns the parts that are in any page that the process can write or shares."""
    found, step = set(), 1 << 20
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, access = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            for at in range(start, end, step) if "w" in access or "s" in access else ():
                with contextlib.suppress(OSError):  # It may just have been unmapped.
                    piece = os.pread(memory.fileno(), min(step + 64, end - at), at).strip(b"\0")
                    found |= {part for part in parts if part.strip(b"\0") in piece}
    return found


@pytest.fixture(params=["nginx", "haproxy", "haproxy-async"])
def proxy(request, folder, daemon):
    proxy = Proxy(request.param, folder, daemon.device)
    if not shutil.which(proxy.program, path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip(f"{proxy.program} is not installed")
    yield proxy
    proxy.stop()


def serve_site(proxy, site, key):
    """Serves the site on the second port. HAProxy has its certificate and key in one file."""
    joined = site.folder / "joined.pem"
    joined.write_text(site.certificate.read_text() + key.read_text())
    backend = proxy.variables["BACKEND_PORT"]
    proxy.add_configuration(
        nginx=f"server {{ listen 127.0.0.1:{proxy.second_port} ssl;"
        f" ssl_certificate {site.certificate}; ssl_certificate_key {key};"
        f" location / {{ proxy_pass http://127.0.0.1:{backend}; }} }}",
        haproxy=f"frontend held\n bind 127.0.0.1:{proxy.second_port} ssl crt {joined}\n"
        " default_backend application",
    )
    proxy.start()
    shutil.copy(site.certificate, site.folder / "certs/held.test.pem")
    assert HELLO in proxy.fetch("held.test", proxy.second_port)
    (site.folder / "certs/held.test.pem").unlink()  # HAProxy would load it at a reload.


def expect_uses(site, where):
    before = site.held()[where]
    eventually(lambda: site.held()[where] >= before + 3)


@needs_root
@pytest.mark.parametrize("proxy", ["nginx", "haproxy"], indirect=True)
@pytest.mark.parametrize("held", [True, False], ids=["reference", "key-file"])
def test_search_of_a_servers_memory(proxy, daemon, folder, held):
    site = Site(folder, daemon)
    site.hold()
    parts = parts_of(site.key)
    daemon.start()
    serve_site(proxy, site, site.reference if held else site.key)
    with proxy.load(port=proxy.second_port):
        eventually(lambda: daemon.operations() >= 4)
        found = {pid: search(pid, parts) for pid in (proxy.master(), *proxy.workers())}
        print(proxy.program, f"of {len(parts)} parts:", [len(each) for each in found.values()])
    if held:
        assert site.held()["device"] >= 4 and not any(found.values())
    else:
        # HAProxy's master executes itself again, and keeps nothing.
        assert all(found[pid] for pid in proxy.workers())
        assert found[proxy.master()] or proxy.program == "haproxy"


@needs_root
def test_a_removed_key_leaves_the_daemons_memory(daemon, folder):
    site = Site(folder, daemon)
    site.hold()
    daemon.start()
    for offload, where in (("always", "device"), ("never", "cpu")):
        eventually(lambda: site.sign(GPUSSL_OFFLOAD=offload).stdout and site.held()[where])  # noqa: B023
    parts = parts_of(site.key)
    assert search(daemon.process.pid, parts)
    site.command("remove", "www")
    eventually(lambda: not search(daemon.process.pid, parts), 30)


def test_no_handshake_fails(proxy, daemon, folder):
    site = Site(folder, daemon)
    site.hold()
    lost = folder / "lost"
    faulty = {"program": BUILD / "tests/faulty_daemon", "LOSE_DEVICE": lost}
    daemon.start()
    serve_site(proxy, site, site.reference)
    with proxy.load(port=proxy.second_port):
        for _ in range(2):
            expect_uses(site, "device")
            proxy.reload()
        for ending, how in ((signal.SIGTERM, {}), (signal.SIGKILL, faulty)):
            expect_uses(site, "device")
            daemon.process.send_signal(ending)
            daemon.process.communicate()
            time.sleep(0.3)  # Handshakes begin while it is away.
            daemon.start(**how)

        expect_uses(site, "device")
        lost.touch()
        eventually(lambda: daemon.status()["devices"][0]["state"] != "ready")
        expect_uses(site, "cpu")
        lost.unlink()
        # The same pid, with a device that only a new process could open.
        assert any("starting again" in line for line in daemon.process.stderr)
        assert any("using" in line for line in daemon.process.stderr)
        expect_uses(site, "device")
        assert daemon.status()["pid"] == daemon.process.pid


def test_a_file_of_version_one_signs_and_a_later_one_is_named(site):
    site.hold()
    site.daemon.start()
    stored, rest = site.keys / "www.key", f"\nallow {os.geteuid()}\n{site.key.read_text()}"
    stored.write_text("gpussl held key 1" + rest)
    assert site.sign().returncode == 0
    stored.write_text("gpussl held key 3" + rest)
    assert site.sign().returncode != 0
    site.daemon.process.terminate()
    assert "www.key: its version is 3" in site.daemon.process.stderr.read()
