"""A daemon that holds keys, among containers, a slow user database and a GPU that starts late."""

import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from held_site import NO_GPU, Site, expect_failure, succeed
from support import BUILD, Daemon, eventually

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0
    or subprocess.run(["unshare", "-mnpf", "true"], capture_output=True).returncode,
    reason="needs root with the right to make namespaces",
)


@pytest.fixture
def site(folder):
    daemon = Daemon(folder / "gpussl.sock", NO_GPU)
    yield Site(folder, daemon)
    daemon.kill()


@needs_namespaces
def test_root_in_a_container_needs_to_be_allowed(site):
    site.hold()
    site.daemon.start()
    hide_keys = f'mount -t tmpfs none {site.keys} && exec "$@"'
    contained = ["unshare", "-mnpf", "sh", "-c", hide_keys, "-"]
    sign = ["openssl", "dgst", "-hex", "-sign", site.reference]
    signature = succeed(site.client(*sign))
    expect_failure(site.client(*contained, *sign), "uid 0 is not allowed to use it")
    succeed(site.command("allow", "www", "root"))
    assert succeed(site.client(*contained, *sign)) == signature


@needs_namespaces
def test_a_user_database_that_never_answers_holds_up_only_who_needs_it(site, folder):
    site.hold()
    os.mkfifo(folder / "passwd")
    wrapper = folder / "wrapper"
    hang = f'mount --bind {folder}/passwd /etc/passwd && exec {BUILD}/gpussl "$@"'
    wrapper.write_text(f"#!/bin/sh\nexec unshare -m sh -c '{hang}' - \"$@\"\n")
    wrapper.chmod(0o755)
    site.daemon.start(program=wrapper)

    # This user is not in the socket's group by their process, but might be by the database.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        os.seteuid(12345)
        try:
            stranger.connect(f"\0{site.daemon.socket}")
        finally:
            os.seteuid(0)
        stranger.send(struct.pack("3I", 0x4C535047, 0, 1))
        threads = Path(f"/proc/{site.daemon.process.pid}/task")
        eventually(lambda: "gpussl-user\n" in map(Path.read_text, threads.glob("*/comm")), 30)
        succeed(site.sign())
        assert site.held()["cpu"] == 1


def test_a_first_start_of_cuda_that_fails_is_tried_again(site, folder):
    site.hold()
    site.daemon.device = "emulator"
    booting = folder / "booting"
    booting.touch()
    site.daemon.start(program=BUILD / "tests/faulty_daemon", LOSE_DEVICE=booting)
    assert site.daemon.status()["devices"][0]["state"] != "ready"
    booting.unlink()
    assert any("starting again" in line for line in site.daemon.process.stderr)
    assert any("using emulator" in line for line in site.daemon.process.stderr)
    succeed(site.sign(GPUSSL_OFFLOAD="always", GPUSSL_DEADLINE_MS=60000))
    assert site.held()["device"] == 1
