"""gpussl check, serve and status."""

import json
import re
import shutil
import signal
import socket
import subprocess

import pytest
from support import (
    BUILD,
    environment,
    eventually,
    forced,
    make_certificate,
    needs_root,
    read_stats,
    run,
)

GPUSSL = BUILD / "gpussl"
CONFIGURATION = (
    (BUILD.parent / "examples/openssl.cnf")
    .read_text()
    .replace("module = gpussl.so", f'module = "{BUILD}/gpussl.so"')
)


def check(folder, text, *options, **variables):
    (folder / "openssl.cnf").write_text(text, newline="")
    variables |= {"OPENSSL_CONF": folder / "openssl.cnf", "GPUSSL_DEADLINE_MS": 60000}
    return run(GPUSSL, "check", *options, **variables)


def sign(folder, variables, user=None):
    if not (folder / "key.pem").exists():
        make_certificate(folder / "key.pem", "x", 1024).chmod(0o644)
    return run("openssl", "dgst", "-hex", "-sign", folder / "key.pem", user=user, **variables)


def test_check_proves_each_size_on_the_device(device, folder):
    result = check(folder, CONFIGURATION, "--require-device", GPUSSL_DEVICE=device)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("signs and decrypts correctly on the device") == 4
    assert "P-384 signs correctly on the device" in result.stdout
    assert ("not a GPU" in result.stdout) == (device == "emulator")


@pytest.mark.parametrize("device", ["emulator"])  # A GPU would finish before it was stopped.
def test_check_says_why_a_ready_device_did_not_answer(daemon):
    daemon.start()
    variables = environment(OPENSSL_CONF=BUILD / "openssl.cnf", GPUSSL_SOCKET=daemon.socket)
    with subprocess.Popen([GPUSSL, "check"], env=variables, stdout=subprocess.PIPE) as process:
        eventually(lambda: daemon.operations() >= 3)
        daemon.process.send_signal(signal.SIGSTOP)
        said = process.communicate()[0].decode()
    assert process.returncode == 1
    assert re.search("4096 fell back to the CPU, because the (device did not answer|daemon)", said)


def test_check_without_a_gpu_gives_the_reason(folder):
    result = check(folder, CONFIGURATION.replace("\n", "\r\n"), CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search("no GPU: .*driver", result.stdout)
    for demand in ({"GPUSSL_OFFLOAD": "always"}, {"GPUSSL_DEVICE": "0"}):
        assert check(folder, CONFIGURATION, CUDA_VISIBLE_DEVICES="", **demand).returncode == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpussl.so", "gpusl.so", "the module does not load"),
        ("gpussl = gpussl_provider", "", 'no "gpussl = ..." line in [providers]'),
        ("openssl_conf = openssl_init", "", "before its first section"),
        ('.so"\nactivate = 1', '.so"', 'no "activate = 1" line in [gpussl_provider]'),
        ("[algorithms]", "[algorithms", "correct line"),
        ("default = default_provider", "", "the default provider is not active"),
        ("default_properties =", "#", "not routed to gpussl"),
        ("# offload = auto", "offload = yes", 'offload = "yes" in the configuration is wrong'),
    ],
)
def test_check_names_each_mistake(folder, old, new, message):
    assert old in CONFIGURATION
    result = check(folder, CONFIGURATION.replace(old, new))
    assert result.returncode == 1
    assert message in result.stdout.split("FAIL")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "usage"),
        (["--version"], 0, "gpussl 0."),
        (["serve", "--help"], 0, "Example"),
        (["stats"], 2, 'no command "stats"'),
        (["status", "--jsn"], 2, "unknown option --jsn"),
        (["status", "--json", "--prometheus"], 2, "exclude each other"),
        (["status", "--socket", "none.sock"], 1, "no daemon is serving"),
        (["serve", "--device", "gpu"], 2, "GPU indices"),
        (["serve", "--socket"], 2, "needs a value"),
        (["serve", "--socket", "127.0.0.1:19000"], 2, "no network address"),
        (["serve", "--socket", "[::1]:19000"], 2, "no network address"),
        (["serve", "--socket", "tcp://localhost"], 2, "no network address"),
        (["serve", "--socket", "file"], 1, "is not a socket"),
        (["serve", "--socket", "s", "--device", "99"], 1, "driver"),
        (["check", "--pid", "x"], 2, "a process's number"),
        (["check", "--pid", "99999999"], 1, "no process"),
        (["check", "--config", "missing"], 1, "cannot read missing"),
    ],
)
def test_command_line(folder, monkeypatch, arguments, status, message):
    monkeypatch.chdir(folder)
    (folder / "file").write_text("kept")
    result = run(GPUSSL, *arguments)
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("file", "kept")]


def test_status_in_each_form(daemon, folder):
    daemon.start()
    assert "no client is connected" in daemon.ask()
    variables = forced(daemon.device, GPUSSL_SOCKET=daemon.socket)
    assert sign(folder, variables).returncode == 0
    # Under auto a process connects once it has enough work, and reports the earlier calls too.
    signer = [BUILD / "examples/sign_threads", "512", "1", "60"]
    with subprocess.Popen(
        signer, env=environment(**variables | {"GPUSSL_OFFLOAD": "auto"})
    ) as client:
        try:
            eventually(lambda: daemon.status()["rsa"]["cpu_reasons"].get("low_load", 0) > 4)
            (entry,) = daemon.status()["clients"]
            assert (entry["pid"], entry["name"]) == (client.pid, "sign_threads")
            table = daemon.ask()
            assert "under a tenth of a core" in table
            assert re.search(rf"{client.pid} .*sign_threads", table)
        finally:
            client.kill()

    eventually(lambda: not daemon.status()["clients"])
    status = daemon.status()
    assert status["rsa"]["device"] >= 1 and status["rsa"]["latency_us"]["p99"] > 0
    assert status["aes"]["device"] == status["hmac"]["cpu"] == 0
    assert status["devices"][0]["state"] == "ready"
    lines = [line for line in daemon.ask("--prometheus").splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'gpussl_\w+(\{(\w+="[^"]*",?)+\})? [\d.e+-]+', line) for line in lines)
    assert f'gpussl_operations_total{{algorithm="rsa",path="cpu"}} {status["rsa"]["cpu"]}' in lines

    watch = [GPUSSL, "status", "--socket", daemon.socket, "--json", "--watch"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as watcher:
        first, second = (json.loads(watcher.stdout.readline()) for _ in range(2))
        watcher.kill()
    assert second["uptime_s"] > first["uptime_s"]


def test_systemd_is_told_of_readiness_life_and_the_end(daemon, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(60)
        daemon.start(NOTIFY_SOCKET=folder / "notify")
        assert [manager.recv(99), manager.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        daemon.process.send_signal(signal.SIGTERM)
        eventually(lambda: manager.recv(99) == b"STOPPING=1")
    assert daemon.process.wait(60) == 0


@needs_root
def test_keys_go_only_to_a_trusted_user(daemon, folder):
    """The daemon runs as an ordinary user, whom clients trust only when told to."""
    for name in ("gpussl", "gpussl.so"):
        shutil.copy(BUILD / name, folder)
    (folder / "openssl.cnf").write_text(CONFIGURATION.replace(str(BUILD), str(folder)))
    folder.chmod(0o777)
    daemon.start(folder / "gpussl", user=64001)
    stats = folder / "stats"
    stats.touch()
    stats.chmod(0o666)
    # There is no GPU 99, so nothing but the daemon can do a device operation.
    variables = forced(
        99,
        OPENSSL_CONF=folder / "openssl.cnf",
        GPUSSL_SOCKET=daemon.socket,
        GPUSSL_STATS_FILE=stats,
    )

    refused = sign(folder, variables, user=64002)
    assert "will not hand keys" in refused.stderr and "uid 64001" in refused.stderr
    assert daemon.operations() == 0
    trusted = sign(folder, variables | {"GPUSSL_DAEMON_USER": 64001}, user=64002)
    itself = sign(folder, variables, user=64001)
    assert refused.stdout == trusted.stdout == itself.stdout != ""
    assert daemon.operations() == 2

    shutil.chown(daemon.socket, group="root")
    outsider = sign(folder, variables | {"GPUSSL_DAEMON_USER": 64001}, user=64002)
    assert "add this user to its group" in outsider.stderr and outsider.stdout == trusted.stdout
    assert [line["rsa"]["device"] for line in read_stats(stats)] == [0, 1, 1, 0]
