"""The scripts in examples/keys, with nginx, certbot and the ACME server pebble on loopback."""

import contextlib
import json
import os
import shutil
import ssl
import subprocess
import sys

import pytest
from held_site import (
    NO_GPU,
    NOBODY,
    Site,
    certificate_at,
    expect_failure,
    fingerprint_of,
    is_listening,
    openssl,
    succeed,
)
from support import BUILD, ROOT, Daemon, environment, eventually, free_ports, run

EXAMPLES = ROOT / "examples/keys"
PATH = f"{BUILD}:{os.environ['PATH']}:/usr/sbin"
WORKERS_USER = os.geteuid() or NOBODY


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")


@contextlib.contextmanager
def listening(port, *command, **variables):
    settings = environment(PATH=PATH, **variables)
    with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port), 60)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """Gives pebble's address and certificate. It validates nothing, and so connects to nothing."""
    require("pebble", "certbot", "nginx")
    folder = tmp_path_factory.mktemp("pebble")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=pebble"]
    openssl(*request, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    (port,) = free_ports(1)
    settings = {"listenAddress": f"127.0.0.1:{port}", "certificate": certificate, "privateKey": key}
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings}, default=str))
    quick = {"PEBBLE_VA_ALWAYS_VALID": 1, "PEBBLE_VA_NOSLEEP": 1, "PEBBLE_WFE_NONCEREJECT": 0}
    with listening(port, "pebble", "-config", folder / "pebble.json", **quick):
        yield f"https://127.0.0.1:{port}/dir", certificate


class Renewal(Site):
    """A site whose server takes its key and its certificates from one reference."""

    def __init__(self, folder, authority):
        super().__init__(folder, Daemon(folder / "gpussl.sock", NO_GPU), "p256")
        self.reference = folder / "references/held.test.pem"
        (self.port,) = free_ports(1)
        self.nginx = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        self.certbot = [
            "--server",
            authority[0],
            "--agree-tos",
            "--register-unsafely-without-email",
        ]
        self.certbot += [f"--{kind}-dir={folder}/certbot" for kind in ("config", "work", "logs")]
        self.certbot += ["--webroot", "-w", folder]
        self.settings = {
            "PATH": PATH,
            "REQUESTS_CA_BUNDLE": authority[1],
            "no_proxy": "127.0.0.1",
            "SERVER_USER": WORKERS_USER,
            "REFERENCES": self.reference.parent,
            "KEYS": self.keys,
            "CHECK": " ".join([*self.nginx, "-q", "-t"]),
            "RELOAD": " ".join([*self.nginx, "-s", "reload"]),
        }
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            "daemon off; pid nginx.pid; user nobody nogroup; events {} http { access_log off;"
            + "".join(f"{kind}_temp_path temp;" for kind in kinds)
            + f"server {{ listen 127.0.0.1:{self.port} ssl; ssl_certificate {self.reference};"
            f"ssl_certificate_key {self.reference}; }} }}"
        )

    def script(self, *command, **settings):
        return self.client(*command, **(self.settings | settings))

    def serving(self):
        return listening(self.port, *self.nginx, **self.variables())

    def newest_certificate(self):
        return ssl.PEM_cert_to_DER_cert(openssl("x509", "-in", self.reference))

    def await_the_newest_certificate(self):
        newest = self.newest_certificate()

        def is_served():
            served = certificate_at(self.port)
            assert served is not None
            return served == newest

        eventually(is_served, 60)


@pytest.fixture
def site(folder, authority):
    site = Renewal(folder, authority)
    site.daemon.start()
    yield site
    site.daemon.kill()


def test_the_deploy_hook_issues_renews_and_reloads(site, folder):
    hook, live = EXAMPLES / "certbot-hook.sh", folder / "certbot/live/held.test"
    issue = ["certbot", "certonly", "-n", "-d", "held.test", "--deploy-hook", hook, *site.certbot]
    succeed(site.script(*issue, RELOAD="true"))
    first = site.listed("held.test")
    assert first["fingerprint"] == fingerprint_of(live / "privkey.pem")
    succeed(site.command("allow", "held.test", "60001"))

    with site.serving():
        site.await_the_newest_certificate()
        old = site.newest_certificate()
        renew = ["certbot", "renew", "--force-renewal", "--no-random-sleep-on-renew"]
        succeed(site.script(*renew, *site.certbot))
        assert site.newest_certificate() != old
        site.await_the_newest_certificate()

    second = site.listed("held.test")
    assert second["fingerprint"] == fingerprint_of(live / "privkey.pem") != first["fingerprint"]
    assert second["allow"] == [*first["allow"], "60001"] and second["certificates"] == 2
    assert [(key["fingerprint"], key["works"]) for key in second["replaced"]] == [
        (first["fingerprint"], True)
    ]
    assert site.held()["cpu"] >= 2

    changes = site.changes()
    (folder / "nginx.conf").write_text("mistake;")
    expect_failure(site.script(hook, RENEWED_LINEAGE=live), "mistake")
    assert site.changes() == changes


def test_a_key_that_never_leaves_the_daemon_gets_its_certificates(site):
    site.reference.parent.mkdir()
    generate = ["generate", "held.test", "--type", "p256", "--allow", WORKERS_USER]
    succeed(site.command(*generate, "--out", site.reference))
    renew = [EXAMPLES / "certbot-csr.sh", "held.test", "held.test,www.held.test", *site.certbot]
    succeed(site.script(*renew[:2], "held.test", *site.certbot, RELOAD="true"))
    # Another name makes it due, and a reload that fails is tried again.
    assert site.script(*renew, RELOAD="false").returncode == 1
    assert succeed(site.script(*renew, RELOAD="echo reloaded")) == "reloaded\n"
    assert succeed(site.script(*renew, RELOAD="echo reloaded")) == ""
    assert "www.held.test" in openssl("x509", "-in", site.reference, "-ext", "subjectAltName")

    with site.serving():
        old = site.newest_certificate()
        succeed(site.script(*renew, DAYS_BEFORE_EXPIRY=1))
        assert certificate_at(site.port) == site.newest_certificate() == old
        succeed(site.script(*renew, DAYS_BEFORE_EXPIRY=5000))
        assert site.newest_certificate() != old
        site.await_the_newest_certificate()
    assert [change["action"] for change in site.changes()] == ["generate", *["certify"] * 3]


def test_no_handshake_fails_while_keys_are_rotated():
    require("nginx")
    pytest.importorskip("cryptography")
    benchmark = [sys.executable, ROOT / "benchmarks/key_lifecycle.py", "--build", BUILD]
    assert "| 0 of " in succeed(run(*benchmark, "--only", "rotate", "--sites", 12))
