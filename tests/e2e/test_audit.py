"""gpussl serve --audit records each use and refusal of a held key, or the key is not used."""

import datetime
import hashlib
import json
import os
import resource
import signal

import pytest
from held_site import Site, expect_failure, fingerprint_of, openssl, succeed
from support import BUILD, eventually, run

DIGEST = hashlib.sha256(b"a message").digest()


class Audited(Site):
    def __init__(self, folder, daemon, kind="p256", path=None):
        super().__init__(folder, daemon, kind)
        self.path = path or folder / "audit.jsonl"
        self.digest = folder / "digest"
        self.digest.write_bytes(DIGEST)
        daemon.options += ["--audit", self.path]

    def use(self, *options, **variables):
        words = options or ("-sign", "-in", self.digest)
        command = ["openssl", "pkeyutl", "-inkey", self.reference, "-hexdump", *words]
        return self.client(*command, **variables)

    def lines(self, path=None):
        return [json.loads(line) for line in (path or self.path).read_text().splitlines()]


def test_a_line_says_who_used_which_key_on_what(tmp_path, daemon):
    site = Audited(tmp_path, daemon)
    site.hold()
    daemon.start()
    before = datetime.datetime.now(datetime.timezone.utc)
    succeed(site.use())
    (line,) = site.lines()
    time = datetime.datetime.fromisoformat(line.pop("time").replace("Z", "+00:00"))
    assert before <= time <= datetime.datetime.now(datetime.timezone.utc)
    assert line.pop("pid") > 0
    assert line == {
        "version": 1,
        "key": "www",
        "fingerprint": fingerprint_of(site.key),
        "uid": os.geteuid(),
        "program": "openssl",
        "operation": "sign",
        "input_sha256": hashlib.sha256(DIGEST).hexdigest(),
        "result": "done",
    }
    assert site.path.stat().st_mode & 0o007 == 0


def test_the_device_and_the_cpu_record_alike_and_so_are_refusals(tmp_path, daemon):
    site = Audited(tmp_path, daemon, "rsa2048")
    site.hold("--sign-only")
    daemon.start()
    eventually(lambda: daemon.status()["devices"][0]["state"] == "ready", 120)
    ciphertext = tmp_path / "ciphertext"
    openssl("pkeyutl", "-encrypt", "-inkey", site.key, "-in", site.digest, "-out", ciphertext)
    for offload in ("always", "never"):
        settings = {"GPUSSL_OFFLOAD": offload, "GPUSSL_DEADLINE_MS": "60000"}
        succeed(site.use(**settings))
        expect_failure(site.use("-decrypt", "-in", ciphertext, **settings), "it may only sign")
    assert site.held() | {"clients": 0} == {"clients": 0, "device": 1, "cpu": 1, "refused": 2}
    succeed(site.command("remove", "www"))
    expect_failure(site.use(), "does not hold it")

    lines = site.lines()
    seen = [(line["operation"], line["result"]) for line in lines]
    assert seen == 2 * [("sign", "done"), ("decrypt", "refused")] + [("load", "refused")]
    assert lines[0]["input_sha256"] == lines[2]["input_sha256"]
    assert lines[1]["input_sha256"] == hashlib.sha256(ciphertext.read_bytes()).hexdigest()
    assert all(line["reason"] for line in lines if line["result"] == "refused")


def test_a_programs_name_stays_text(tmp_path, daemon):
    site = Audited(tmp_path, daemon)
    site.hold()
    daemon.start()
    program = tmp_path / 'a"}\n{"b\\'
    program.symlink_to("/usr/bin/openssl")
    sign = ["pkeyutl", "-sign", "-hexdump", "-inkey", site.reference, "-in", site.digest]
    succeed(site.client("bash", "-c", 'exec -a openssl "$@"', "-", program, *sign))
    assert site.lines()[-1]["program"] == 'a"}?{"b\\'


def test_it_follows_a_rotation_and_a_deletion(tmp_path, daemon):
    site = Audited(tmp_path, daemon)
    site.hold()
    daemon.start()
    succeed(site.use())
    rotated = site.path.rename(tmp_path / "audit.1")
    succeed(site.use())
    daemon.process.send_signal(signal.SIGHUP)
    eventually(site.path.exists)
    succeed(site.use())
    assert (len(site.lines(rotated)), len(site.lines())) == (2, 1)
    site.path.unlink()
    succeed(site.use())
    assert len(site.lines()) == 1


@pytest.mark.parametrize("offload", ["always", "never"])
def test_nothing_is_signed_while_it_cannot_be_written(tmp_path, daemon, offload):
    site = Audited(tmp_path, daemon, "rsa2048")
    site.hold()
    # A file that is nearly at the daemon's limit stands for a full disk, which cuts a line short.
    limit = 1 << 30
    with site.path.open("wb") as file:
        file.truncate(limit - 100)
    daemon.start()
    eventually(lambda: daemon.status()["devices"][0]["state"] == "ready", 120)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    settings = {"GPUSSL_OFFLOAD": offload, "GPUSSL_DEADLINE_MS": "60000"}
    refused = site.use(**settings)
    expect_failure(refused, "the daemon cannot write its audit file")
    assert not refused.stdout and site.path.stat().st_size == limit - 100

    os.truncate(site.path, 0)
    succeed(site.use(**settings))
    assert len(site.lines()) == 1
    assert site.held()["device" if offload == "always" else "cpu"] == 1


def test_a_file_that_cannot_be_opened_stops_the_start(tmp_path):
    serve = [BUILD / "gpussl", "serve", "--device", "emulator", "--socket", tmp_path / "socket"]
    result = run(*serve, "--audit", tmp_path / "absent" / "audit")
    expect_failure(result, "cannot open the audit file")
    assert not (tmp_path / "socket").exists()
