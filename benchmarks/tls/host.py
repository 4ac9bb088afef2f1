"""The processes of a TLS benchmark: the daemon and servers on some cores, the load on the rest."""

import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

KEYS = {
    "RSA-2048": ["rsa:2048"],
    "RSA-4096": ["rsa:4096"],
    "RSA-PSS": ["rsa-pss", "-pkeyopt", "rsa_keygen_bits:2048"],
    "P-256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "P-384": ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "P-521": ["ec", "-pkeyopt", "ec_paramgen_curve:P-521"],
    "Ed25519": ["ed25519"],
    "ML-DSA-65": ["ML-DSA-65"],  # With OpenSSL 3.5 or later.
}
USUAL_KEYS = ("RSA-2048", "RSA-4096", "P-256")
PERCENTILES = ("10", "25", "50", "75", "90", "95", "99")
CIPHERS = "ECDHE-RSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES128-GCM-SHA256:AES128-SHA"


@dataclass(frozen=True)
class Server:
    """One way to run a server. `twin` tells a control from the server that it repeats."""

    program: str
    workers: int
    gpussl: bool = False
    asynchronous: bool = False
    twin: bool = False
    held: tuple[str, ...] = ()  # The keys for which the server is given a reference.

    def __str__(self) -> str:
        unit = "workers" if self.program == "nginx" else "threads"
        return f"{self.program}, {self.workers} {unit}" + (", async" if self.asynchronous else "")


@dataclass(frozen=True)
class Result:
    rate: float
    p50: float
    p90: float
    p99: float
    spread: tuple[float, ...]  # The latency at each of PERCENTILES.
    busy: float  # The share of the server cores' time that was not idle.
    on_device: float  # The share of private operations, by the daemon's counters.
    client_rate: float  # Handshakes for each second of the clients' CPU time.

    @property
    def full_rate(self) -> float:
        """What the server would make with its cores full, where the clients are the limit."""
        return self.rate / self.busy


def nginx_configuration(server: Server, ports: dict[str, int], keys: Path) -> str:
    sites = "".join(
        f"server {{ listen 127.0.0.1:{port} ssl backlog=4096; ssl_certificate {keys / key}.pem;"
        f" ssl_certificate_key {keys / key}.{'ref' if key in server.held else 'pem'};"
        f" root {keys}; location = / {{ return 200 x; }} }}\n"
        for key, port in ports.items()
    )
    temporary = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    return f"""
daemon off; pid nginx.pid; worker_processes {server.workers};
events {{ worker_connections 4096; }} worker_rlimit_nofile 8192;
http {{
  access_log off; {temporary}
  ssl_protocols TLSv1.2 TLSv1.3; ssl_ciphers {CIPHERS};
  ssl_session_cache off; ssl_session_tickets off;
  {sites}
}}
"""


def haproxy_configuration(server: Server, ports: dict[str, int], keys: Path) -> str:
    binds = "\n  ".join(
        f"bind 127.0.0.1:{port} ssl crt {keys / key}.{'ref' if key in server.held else 'pem'}"
        for key, port in ports.items()
    )
    return f"""
global
  nbthread {server.workers}
  maxconn 2000
  maxpipes 1000
  {"ssl-mode-async" if server.asynchronous else ""}
  tune.ssl.cachesize 0
  ssl-default-bind-ciphers {CIPHERS}
  ssl-default-bind-options no-tls-tickets
frontend tls
  mode http
  timeout client 60s
  {binds}
  http-request return status 200 content-type text/plain string x
"""


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [int(each.getsockname()[1]) for each in sockets]


def idle_seconds(cores: list[int]) -> float:
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    names = {f"cpu{core}" for core in cores}
    return sum(int(r[4]) + int(r[5]) for r in rows if r[0] in names) / os.sysconf("SC_CLK_TCK")


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def pinned(cores: list[int], *command: str | Path) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]


class Host(contextlib.ExitStack):
    """Starts each server when it is first loaded, and stops everything on exit."""

    def __init__(
        self, build: Path, scratch: Path, server_cores: int, keys: Sequence[str] = USUAL_KEYS
    ) -> None:
        super().__init__()
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) <= server_cores:
            raise SystemExit(f"{len(cores)} cores leave none for clients; lower --server-cores")
        self.server_cores, self.client_cores = cores[:server_cores], cores[server_cores:]
        self.build, self.scratch, self.keys = build, scratch, keys
        self.socket = scratch / "gpussl.sock"
        self.ports: dict[Server, dict[str, int]] = {}
        self.primed: set[tuple[Server, str]] = set()
        scratch.chmod(0o755)
        for name in ("stock.cnf", "gpussl.cnf"):
            (scratch / name).write_text("")
        subprocess.check_output([build / "gpussl", "enable", "--config", scratch / "gpussl.cnf"])
        for name in keys:
            request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", "-newkey"]
            made = subprocess.run([*request, *KEYS[name], "-keyout", "-"], capture_output=True)
            if made.returncode:
                raise SystemExit(f"this openssl cannot make a key of {name}")
            (scratch / f"{name}.pem").write_bytes(made.stdout)

    def variables(self, gpussl: bool) -> dict[str, str]:
        configuration = self.scratch / ("gpussl.cnf" if gpussl else "stock.cnf")
        return {"OPENSSL_CONF": str(configuration), "GPUSSL_SOCKET": str(self.socket)}

    def launch(self, command: list[str | Path], variables: dict[str, str], ready: str) -> None:
        """Runs `command` on the server cores, and waits until `ready` accepts a connection."""
        log = self.enter_context((self.scratch / "log").open("a"))
        process = self.enter_context(
            subprocess.Popen(
                pinned(self.server_cores, *command), env=os.environ | variables, stderr=log
            )
        )
        self.callback(process.terminate)
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                if ready.isdigit():
                    socket.create_connection(("127.0.0.1", int(ready))).close()
                else:
                    self.status()
                return
            time.sleep(0.05)
        raise SystemExit(f"{command[0]} did not start:\n{(self.scratch / 'log').read_text()}")

    def start_daemon(self, device: str, *options: str) -> None:
        # nginx's workers run as nobody when it is started by root.
        group = ["--group", "nogroup"] if os.geteuid() == 0 else []
        command = ["serve", "--socket", str(self.socket), "--device", device, *group, *options]
        self.launch([self.build / "gpussl", *command], {}, str(self.socket))

    def status(self, form: str = "--json") -> str:
        command = [str(self.build / "gpussl"), "status", "--socket", str(self.socket), form]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def operations(self) -> tuple[int, int]:
        if not self.socket.exists():
            return 0, 0
        status = json.loads(self.status())
        signing = [status[name] for name in ("rsa", "ecdsa", "eddsa", "mldsa")]
        return sum(each["device"] for each in signing), sum(each["cpu"] for each in signing)

    def start_server(self, server: Server) -> None:
        ports = self.ports[server] = dict(zip(self.keys, free_ports(len(self.keys)), strict=True))
        folder = self.scratch / str(len(self.ports))
        folder.mkdir()
        path = f"{os.environ['PATH']}:/usr/sbin:{self.build}/tools/servers/usr/sbin"
        program = shutil.which(server.program, path=path)
        if program is None:
            raise SystemExit(f"{server.program} is not installed")
        file = folder / "server.conf"
        command: list[str | Path]
        if server.program == "nginx":
            file.write_text(nginx_configuration(server, ports, self.scratch))
            command = [program, "-p", folder, "-c", file, "-e", "stderr"]
        else:
            file.write_text(haproxy_configuration(server, ports, self.scratch))
            command = [program, "-f", file]
        self.launch(command, self.variables(server.gpussl), str(ports[self.keys[-1]]))

    def load(
        self,
        server: Server,
        key: str,
        protocol: str,
        demand: list[str],
        seconds: float,
        gpussl_in_client: bool = False,
    ) -> Result:
        """Runs tls_load once. `demand` starts with its --connections or --rate option."""
        if server not in self.ports:
            self.start_server(server)
        if (server, key) not in self.primed:
            self.primed.add((server, key))
            self.load(server, key, protocol, ["--connections", "128"], 0.1)
        before = self.operations()
        command = pinned(self.client_cores, self.build / "benchmarks/tls_load", *demand)
        command += ["--port", str(self.ports[server][key]), "--protocol", protocol]
        command += ["--processes", str(len(self.client_cores))]
        command += ["--warm-up", "0.4", "--seconds", str(seconds)]
        variables = os.environ | self.variables(gpussl_in_client)
        spent = seconds_of_children()
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout is not None
            marks = []
            for _ in ("opens", "closes"):
                client.stdout.readline()
                marks.append((idle_seconds(self.server_cores), time.monotonic()))
            report = json.loads(client.stdout.readline())
        client_rate = report["completed"] / (seconds_of_children() - spent)
        if report["failed"] or client.returncode:
            raise SystemExit(f"{report['failed']} handshakes failed with {server}, {key}")
        idle = (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]) / len(self.server_cores)
        device, cpu = (now - then for now, then in zip(self.operations(), before, strict=True))
        figures = (float(report[name]) for name in ("rate", "p50", "p90", "p99"))
        rate, p50, p90, p99 = figures
        spread = tuple(float(report[f"p{each}"]) for each in PERCENTILES)
        return Result(
            rate, p50, p90, p99, spread, 1 - idle, device / max(device + cpu, 1), client_rate
        )
