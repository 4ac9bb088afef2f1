"""What containers rest on: clients and daemons in other namespaces, and under a CPU quota."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from proxy import children_of
from support import BUILD, Daemon, environment, eventually, forced, read_stats, run

SIGNER = BUILD / "examples/sign_threads"
UNSHARE = ["unshare", "--fork", "--kill-child"]
pytestmark = pytest.mark.skipif(
    subprocess.run([*UNSHARE, "-UrpTnm", "--mount-proc", "true"], capture_output=True).returncode
    or subprocess.run([*UNSHARE, "-pm", "true"], capture_output=True).returncode,
    reason="needs root with the right to make each kind of namespace",
)


def after(script):
    """A prefix that runs a shell's commands first."""
    return ["sh", "-ec", f'{script}; exec "$@"', "sh"]


def under_quota(folder, cores):
    """A prefix that shows a process the files of a cgroup with that quota, in both versions."""
    (folder / "cgroup/cpu").mkdir(parents=True, exist_ok=True)
    (folder / "cgroup/cpu.max").write_text(f"{int(cores * 100000)} 100000\n")
    (folder / "cgroup/cpu/cpu.cfs_quota_us").write_text(f"{int(cores * 100000)}\n")
    (folder / "cgroup/cpu/cpu.cfs_period_us").write_text("100000\n")
    return [*UNSHARE, "--mount", *after(f"mount --bind {folder}/cgroup /sys/fs/cgroup")]


@contextlib.contextmanager
def signing(prefix, daemon, threads=1, **variables):
    # There is no GPU 99, so nothing but the daemon can do a device operation.
    variables = forced(99, GPUSSL_SOCKET=daemon.socket) | variables
    command = [*prefix, SIGNER, "1024", str(threads), "300"]
    with subprocess.Popen(command, env=environment(**variables)) as client:
        try:
            yield client
        finally:
            client.kill()


def served(daemon, count=1):
    """The daemon's clients, once that many have had two operations each from the device."""
    return eventually(
        lambda: (
            len(rows := [c for c in daemon.status()["clients"] if c["rsa"]["device"] >= 2]) == count
            and rows
        )
    )


@pytest.fixture
def contained(folder, device):
    """Starts a daemon under unshare's options."""
    daemon = Daemon(folder / "gpussl.sock", device)

    def start(*options):
        program = folder / "contained"
        program.write_text(
            f'#!/bin/sh\nexec {shlex.join([*UNSHARE, *options, str(BUILD / "gpussl")])} "$@"\n'
        )
        program.chmod(0o755)
        daemon.options = []
        daemon.start(program)
        return daemon

    yield start
    daemon.kill()


@pytest.mark.parametrize(
    "options",
    [
        ["--user", "--map-root-user"],
        ["--pid", "--mount-proc"],
        ["--time", "--monotonic=1000000"],
        ["--time", "--monotonic=-10"],
        ["--net"],
    ],
    ids=" ".join,
)
def test_a_client_in_another_namespace_is_served_and_shown(daemon, options):
    if "=-" in options[-1] and subprocess.run([*UNSHARE, *options, "true"]).returncode:
        pytest.skip("this unshare takes no negative offset")
    daemon.start()
    with signing([*UNSHARE, *options], daemon) as client:
        (row,) = served(daemon)
        assert children_of(client.pid) == {row["pid"]}
        assert (row["name"], row["uid"], row["rsa"]["cpu"]) == ("sign_threads", 0, 0)
        assert row["own_pid"] == (1 if "--pid" in options else row["pid"])


def test_the_sockets_folder_may_be_mounted_elsewhere(daemon, folder):
    daemon.start()
    move = after(f"mount --bind {folder} /mnt; mount -t tmpfs none {folder}")
    with signing([*UNSHARE, "--mount", "--net", *move], daemon, GPUSSL_SOCKET="/mnt/gpussl.sock"):
        served(daemon)
        daemon.kill()
        daemon.start()
        served(daemon)


def test_a_stopped_daemon_is_noticed_by_a_client_whose_clock_is_behind(contained):
    daemon = contained("--time", "--monotonic=1000000")
    (pid,) = children_of(daemon.process.pid)
    with signing([], daemon, GPUSSL_DEADLINE_MS=100) as client:
        served(daemon)
        os.kill(pid, signal.SIGSTOP)
        check = [BUILD / "gpussl", "check", "--pid", client.pid]
        eventually(lambda: "(no_daemon)" in run(*check).stdout)


@pytest.mark.parametrize("proc", [["--mount-proc"], []], ids=["own /proc", "the host's /proc"])
def test_a_daemon_in_a_container_tells_apart_clients_in_others(contained, device, proc):
    if device != "emulator" and not proc:
        pytest.skip("NVIDIA's driver does not start with the /proc of another PID namespace")
    daemon = contained("--pid", "--net", "--time", "--monotonic=5000", *proc)
    container = [*UNSHARE, "--pid", "--mount-proc", "--net", "--time", "--monotonic=90000"]

    def connections():
        return set(re.findall(r'pid="0",connection="(\d+)"', daemon.ask("--prometheus")))

    with signing(container, daemon) as first:
        served(daemon)
        with signing(container, daemon):
            rows = served(daemon, 2)
            assert [(r["pid"], r["own_pid"], r["name"]) for r in rows] == [
                (0, 1, "sign_threads")
            ] * 2
            assert len(re.findall(r"\(1\) +0  sign_threads", daemon.ask())) == 2
            assert connections() == {"0", "1"}
            first.kill()
            eventually(lambda: connections() == {"1"})


def test_a_daemon_whose_user_is_not_mapped_needs_the_operators_word(daemon, folder):
    """As in a rootless container, where every other user of the host has the uid 65534."""
    daemon.start()
    folder.chmod(0o777)

    def sign(*prefix, **variables):
        (folder / "stats").unlink(missing_ok=True)
        variables |= {"GPUSSL_SOCKET": daemon.socket, "GPUSSL_STATS_FILE": folder / "stats"}
        result = run(*UNSHARE, "--user", *prefix, SIGNER, 1024, 1, 0.01, **forced(99, **variables))
        assert result.returncode == 0, result.stderr
        return read_stats(folder / "stats")[0]["rsa"]["device"], result.stderr

    # With no map at all, the client itself is 65534 too.
    count, said = sign()
    assert count == 0 and "set daemon_user = 65534" in said
    count, said = sign(GPUSSL_DAEMON_USER=65534)
    assert count > 0 and said == ""
    daemon.socket.rename(folder / "hidden")
    count, said = sign(GPUSSL_DAEMON_USER=65534)
    assert count == 0 and "by its abstract name" in said


def test_a_quota_counts_as_the_cores(folder):
    result = run(*under_quota(folder, 0.5), BUILD / "gpussl", "estimate", "--json")
    assert json.loads(result.stdout)["cores"] == 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_daemon_sees_clients_queue_for_their_quota(daemon, folder):
    daemon.start()
    prefix = under_quota(folder, 0.01)
    with (
        signing(prefix, daemon, GPUSSL_OFFLOAD="auto"),
        signing(prefix, daemon, GPUSSL_OFFLOAD="auto"),
    ):
        eventually(lambda: [c["quota_millicores"] for c in daemon.status()["clients"]] == [10, 10])
        eventually(lambda: daemon.status()["host"]["contended_cores"] == 1)
