"""A fleet on loopback. Relays share the server's cores, and the GPU's host has the clients'."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from host import Host, Result, Server, free_ports, pinned

NO_GPU = "99"
Process = subprocess.Popen[bytes]
Report = dict[str, float]


@dataclass(frozen=True)
class Door:
    """A port that leads to a gateway."""

    process: Process
    port: int


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(process: Process) -> float:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


class FleetHost(Host):
    def __init__(self, build: Path, scratch: Path, server_cores: int, keys: Sequence[str]) -> None:
        super().__init__(build, scratch, server_cores, keys)
        self.relay_of: dict[Server, Path] = {}
        self.relays: dict[Path, Process] = {}
        self.hosts = 0
        self.central_cores = self.client_cores
        self.gpussl("fleet", "init", scratch / "fleet", "--name", "127.0.0.1")
        me = scratch.owner()
        users = [word for who in (me, f"{me}@*", "nobody@*") for word in ("--allow", who)]
        for key in keys:
            files = ["--in", f"{scratch / key}.pem", "--out", f"{scratch / key}.ref"]
            self.gpussl("key", "add", key, "--keys", scratch / "keys", *files, *users)

    def set_apart(self, count: int) -> None:
        """Keeps that many of the clients' cores for the GPU's host alone."""
        if count >= len(self.client_cores):
            raise SystemExit("that leaves no core for clients; lower --central-cores")
        self.central_cores, self.client_cores = self.client_cores[:count], self.client_cores[count:]

    def gpussl(self, *words: str | Path) -> str:
        command = [self.build / "gpussl", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def status_of(self, socket: Path) -> Any:
        return json.loads(self.gpussl("status", "--socket", socket, "--json"))

    def spawn(self, cores: list[int], *command: str | Path, **variables: str) -> Process:
        log = self.enter_context((self.scratch / "log").open("a"))
        process = subprocess.Popen(
            pinned(cores, *command), env=os.environ | variables, stdout=log, stderr=log
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                if condition():
                    return
            except subprocess.CalledProcessError:
                pass
            time.sleep(0.02)
        raise SystemExit(f"the fleet did not start:\n{(self.scratch / 'log').read_text()}")

    def centre(self, device: str) -> Path:
        """Starts a daemon that has the keys, and returns its socket."""
        socket = self.scratch / f"centre-{device}.sock"
        if socket.exists():
            return socket
        words: list[str | Path] = ["--socket", socket, "--gateway-socket", f"{socket}.gateway"]
        words += ["--device", device, "--keys", self.scratch / "keys"]
        self.spawn(self.central_cores, self.build / "gpussl", "serve", *words)
        self.wait_until(
            lambda: all(each["state"] != "starting" for each in self.status_of(socket)["devices"])
        )
        return socket

    def gateway(self, centre: Path) -> Door:
        (port,) = free_ports(1)
        words = ["gateway", "--listen", f"127.0.0.1:{port}", "--socket", f"{centre}.gateway"]
        words += ["--identity", f"{self.scratch}/fleet/gateway.pem"]
        return Door(self.spawn(self.central_cores, self.build / "gpussl", *words), port)

    def cable(self, gateway: Door, microseconds: int) -> Door:
        (port,) = free_ports(1)
        words = ["delay", str(microseconds), str(port), str(gateway.port)]
        program = self.build / "benchmarks/fleet_load"
        return Door(self.spawn(self.central_cores, program, *words), port)

    def invite(self) -> Path:
        self.hosts += 1
        identity = self.scratch / f"web{self.hosts}.pem"
        self.gpussl("fleet", "invite", self.scratch / "fleet", identity.stem, "--out", identity)
        return identity

    def relay(self, *doors: Door, cores: list[int] | None = None) -> Path:
        """Returns its socket, once it has every gateway."""
        identity = self.invite()
        socket = identity.with_suffix(".sock")
        words: list[str | Path] = ["serve", "--socket", socket, "--identity", identity, "--remote"]
        words += [f"127.0.0.1:{door.port}" for door in doors]
        words += ["--group", "nogroup"] if os.geteuid() == 0 else []
        program = self.build / "gpussl"
        self.relays[socket] = self.spawn(
            cores or self.server_cores, program, *words, CUDA_VISIBLE_DEVICES=""
        )
        self.wait_until(lambda: not any(each["problem"] for each in self.gateways_of(socket)))
        return socket

    def gateways_of(self, relay: Path) -> Any:
        return self.status_of(relay)["fleet"]["relay"]["gateways"]

    def handshakes(self, server: Server, key: str, demand: list[str], seconds: float) -> Result:
        self.socket = self.relay_of.get(server, self.socket)
        return self.load(server, key, "tls13", demand, seconds)

    def through(self, socket: Path, offload: str = "auto") -> dict[str, str]:
        return self.variables(True) | {"GPUSSL_SOCKET": str(socket), "GPUSSL_OFFLOAD": offload}

    def sign(
        self,
        words: list[str],
        callers: list[dict[str, str]],
        cores: list[int],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> list[Report]:
        """Runs a fleet_load with each of those environments, and all at once."""
        command = pinned(cores, self.build / "benchmarks/fleet_load", *words)
        pipe = subprocess.PIPE
        loads = []
        # They start one by one, since SoftHSM fails logins that overlap.
        for each in callers:
            load = subprocess.Popen(command, env=os.environ | each, stdin=pipe, stdout=pipe)
            loads.append(self.enter_context(load))
            self.callback(load.kill)
            assert load.stdout
            load.stdout.readline()
        for load in loads:
            assert load.stdin
            load.stdin.close()
        meanwhile()
        lines = [load.stdout.read() for load in loads if load.stdout]
        if any(load.wait() for load in loads):
            raise SystemExit("a signature failed")
        return [json.loads(line) for line in lines]
