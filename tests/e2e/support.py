"""Helpers that start programs and read what they report."""

import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing users needs root")


def environment(**variables):
    base = {k: v for k, v in os.environ.items() if not k.startswith(("GPUSSL_", "OPENSSL_"))}
    return base | {"GPUSSL_SOCKET": "none"} | {k: str(v) for k, v in variables.items()}


def forced(device, **variables):
    """Variables that send every operation to the device, however long it takes."""
    return {
        "OPENSSL_CONF": BUILD / "openssl.cnf",
        "GPUSSL_OFFLOAD": "always",
        "GPUSSL_DEVICE": device,
        "GPUSSL_DEADLINE_MS": 60000,
    } | variables


def run(*command, stdin="", user=None, **variables):
    return subprocess.run(
        [*as_user(user), *map(str, command)],
        env=environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )


def as_user(user):
    """A prefix that runs a command with this uid, in the group nogroup."""
    return ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"] if user else []


def eventually(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def make_certificate(path, name, bits):
    """Writes a key and its self-signed certificate to one file."""
    request = ["req", "-x509", "-newkey", f"rsa:{bits}", "-nodes", "-subj", f"/CN={name}"]
    result = run("openssl", *request, "-keyout", "-")
    assert result.returncode == 0, result.stderr
    path.write_text(result.stdout)
    return path


def read_stats(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def speed(openssl, *arguments, folder, device, **variables):
    """Runs `openssl speed` with the provider alone, and returns the provider's counters."""
    command = [openssl, "speed", "-elapsed", "-seconds", "1", "-provider-path", BUILD]
    variables |= forced(device, GPUSSL_STATS_FILE=folder / "stats", OPENSSL_CONF="/dev/null")
    result = run(*command, "-provider", "gpussl", *arguments, **variables)
    assert result.returncode == 0 and "fail" not in result.stderr.lower(), result.stderr
    (line,) = read_stats(folder / "stats")
    return line


class OnTheGpu:
    """A NumPy array's data in the device's memory, which for the emulator is the host's."""

    def __init__(self, array, device):
        if device == "emulator":
            self.owner, self.__cuda_array_interface__ = array, array.__array_interface__
        else:
            self.owner = pytest.importorskip("cupy").asarray(array)
            self.__cuda_array_interface__ = self.owner.__cuda_array_interface__


class Daemon:
    def __init__(self, path, device):
        self.socket, self.device = path, device
        self.options = ["--group", "nogroup"] if os.geteuid() == 0 else []
        self.process = None

    def start(self, program=BUILD / "gpussl", user=None, **variables):
        command = [program, "serve", "--socket", self.socket, "--device", self.device]
        self.process = subprocess.Popen(
            [*as_user(user), *map(str, command + self.options)],
            env=environment(**variables),
            stderr=subprocess.PIPE,
            text=True,
        )
        # A daemon that holds keys serves before its device has started.
        said = ""
        while "serving" not in said or "using" not in said:
            line = self.process.stderr.readline()
            assert line, said
            said += line

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def ask(self, *options):
        result = run(BUILD / "gpussl", "status", "--socket", self.socket, *options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def status(self):
        return json.loads(self.ask("--json"))

    def operations(self):
        """By the scheduler's own count, not the clients'."""
        return sum(device["rsa"]["device"] for device in self.status()["devices"])
