"""Runs the files in examples/nginx and examples/haproxy, and loads them."""

import contextlib
import json
import os
import signal
import socket
import ssl
import subprocess
from pathlib import Path

from support import BUILD, ROOT, environment, eventually, forced, free_ports


def children_of(pid):
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(") ")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                found.add(int(stat.parent.name))
    return found


class Proxy:
    """`kind` is nginx, haproxy or haproxy-async."""

    def __init__(self, kind, folder, device, example=None):
        self.program = kind.split("-")[0]
        self.example = example or self.program
        self.folder = folder
        self.port, backend, self.second_port = free_ports(3)
        self.variables = forced(device) | {
            "PORT": self.port,
            "BACKEND_PORT": backend,
            "RUN_DIR": folder,
            "WORKERS": 3,
            "ASYNC": int(kind.endswith("async")),
        }
        self.script = None
        for name in ("certs", "conf.d"):
            (folder / name).mkdir()

    def add_configuration(self, **by_program):
        suffix = "conf" if self.program == "nginx" else "cfg"
        with (self.folder / f"conf.d/test.{suffix}").open("a") as file:
            print(by_program[self.program], file=file)

    def start(self):
        self.script = subprocess.Popen(
            ROOT / "examples" / self.example / "run.sh",
            env=environment(**self.variables),
            stdout=subprocess.PIPE,
            text=True,
        )
        said = []
        while not said or not said[-1].startswith("Ready"):
            said.append(self.script.stdout.readline())
            assert said[-1], said
        assert any("has loaded" in line for line in said), said

    def stop(self):
        if self.script:
            self.script.terminate()
            self.script.stdout.close()
            assert self.script.wait(60) == 0
            self.script = None

    def master(self):
        file = self.folder / "server.pid"
        return int(eventually(lambda: file.exists() and file.read_text()))

    def workers(self):
        return children_of(self.master())

    def reload(self):
        """Returns once the old workers have been replaced and have exited."""
        old = eventually(self.workers)
        os.kill(self.master(), signal.SIGHUP if self.program == "nginx" else signal.SIGUSR2)
        eventually(lambda: (now := self.workers()) and not now & old)

    def fetch(self, name="localhost", port=None, client_certificate=None):
        """Returns the response, having verified that the server holds that name's key."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.folder / f"certs/{name}.pem")
        context.check_hostname = False
        if client_certificate:
            context.load_cert_chain(client_certificate)
        with (
            socket.create_connection(("127.0.0.1", port or self.port), timeout=60) as raw,
            context.wrap_socket(raw, server_hostname=name) as tls,
        ):
            tls.sendall(f"GET / HTTP/1.0\r\nHost: {name}\r\n\r\n".encode())
            response = b""
            while b"back end.\n" not in response and (part := tls.recv(4096)):
                response += part
            return response.decode()

    @contextlib.contextmanager
    def load(self, protocols=("tls13", "ecdhe", "rsa"), seconds=300, port=None):
        """Keeps handshakes going, for `seconds` at most, and checks that none failed."""
        command = [BUILD / "benchmarks/tls_load", "--port", str(port or self.port)]
        command += ["--seconds", str(seconds)]
        connections = "1" if self.variables["GPUSSL_DEVICE"] != "auto" else "16"
        clients = [
            subprocess.Popen(
                [*command, "--connections", connections, "--protocol", protocol],
                env=environment(),
                stdout=subprocess.PIPE,
                text=True,
            )
            for protocol in protocols
        ]
        try:
            for client in clients:
                client.stdout.readline()
            yield
        finally:
            for client in clients:
                client.terminate()
            reports = [json.loads(client.communicate()[0].splitlines()[-1]) for client in clients]
        print(self.program, "made", sum(report["completed"] for report in reports), "handshakes")
        assert all(report["completed"] > 0 for report in reports), reports
        assert sum(report["failed"] for report in reports) == 0, reports
