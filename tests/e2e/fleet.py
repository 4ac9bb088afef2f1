"""A whole fleet on loopback: daemons that have the keys, their gateways, and relays."""

import contextlib
import json
import os
import pwd
import select
import signal
import socket
import subprocess
import threading
import time

import pytest
from held_site import NO_GPU, make_pair, succeed
from support import BUILD, as_user, environment, eventually, free_ports, run

GPUSSL = BUILD / "gpussl"
ME = pwd.getpwuid(os.geteuid()).pw_name
NEWEST = BUILD / "tools/openssl-3"
needs_grpc = pytest.mark.skipif(
    "CI" not in os.environ and not (BUILD / "gpussl-grpc.so").exists(),
    reason="gpussl was built without gRPC",
)


class Service:
    """A command of gpussl's that runs until it is stopped, and logs to a file."""

    def __init__(self, log, words, ready, program=GPUSSL, user=None, prefix=(), **variables):
        self.log, self.words, self.ready = log, words, ready
        self.program, self.prefix, self.variables = program, [*prefix, *as_user(user)], variables
        self.process = None

    def start(self):
        with self.log.open("w") as log:
            command = [*self.prefix, *map(str, [self.program, *self.words])]
            self.process = subprocess.Popen(command, env=environment(**self.variables), stderr=log)
        eventually(lambda: self.ready in self.said() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.said()
        return self

    def said(self):
        return self.log.read_text()

    def send(self, number):
        self.process.send_signal(number)

    def end(self, number=signal.SIGKILL):
        self.send(number)
        return self.process.wait(60)


class Daemon(Service):
    def __init__(self, folder, options, ready="serving", **how):
        folder.mkdir(exist_ok=True)
        self.folder, self.socket = folder, folder / "gpussl.sock"
        group = ["--group", "nogroup"] if os.geteuid() == 0 else []
        words = ["serve", "--socket", self.socket, *group, *options]
        super().__init__(folder / "daemon.log", words, ready, **how)

    def ask(self, *options):
        return succeed(run(GPUSSL, "status", "--socket", self.socket, *options))

    def status(self):
        return json.loads(self.ask("--json"))

    def settings(self):
        return {"OPENSSL_CONF": BUILD / "openssl.cnf", "GPUSSL_SOCKET": self.socket}

    def client(self, *command, **options):
        return run(*command, **(self.settings() | options))


class Relay(Daemon):
    def fleet(self):
        return self.status()["fleet"]["relay"]

    def problems(self):
        return [gateway["problem"] for gateway in self.fleet()["gateways"]]

    def await_gateways(self):
        eventually(lambda: not any(self.problems()), 60)
        return self

    def await_problem(self, words):
        eventually(lambda: any(words in problem for problem in self.problems()), 60)

    def done(self):
        """What each gateway has done for it."""
        return [gateway["results"]["done"] for gateway in self.fleet()["gateways"]]

    def sign(self, reference, **options):
        return self.client("openssl", "dgst", "-hex", "-sign", reference, **options)


class Centre(Daemon):
    def gateway(self):
        return eventually(lambda: self.status()["fleet"]["gateways"], 60)[0]

    def hosts(self):
        return {host["name"]: host for host in self.gateway()["hosts"]}

    def host(self, name):
        """The gateway reports only ten times a second."""
        return eventually(lambda: self.hosts().get(name), 60)

    def audit(self):
        return [json.loads(line) for line in (self.folder / "audit").read_text().splitlines()]


class Fleet:
    def __init__(self, folder):
        self.folder, self.keys, self.authority = folder, folder / "keys", folder / "authority"
        self.services = []
        self.manage("init", "--name", "127.0.0.1", "localhost")

    def close(self):
        for service in self.services:
            if service.process:
                service.end()
                print(f"== {service.log}\n{service.said()}")

    def keep(self, service):
        self.services.append(service)
        return service.start()

    def manage(self, action, *words):
        return succeed(run(GPUSSL, "fleet", action, self.authority, *words))

    def invite(self, name):
        self.manage("invite", name, "--out", self.folder / f"{name}.pem")
        return self.folder / f"{name}.pem"

    def key(self, *words, keys=None, **variables):
        return succeed(run(GPUSSL, "key", *words, "--keys", keys or self.keys, **variables))

    def hold(self, name="www", kind="p256", allow=(f"{ME}@web*",), options=()):
        """Returns the key's file, and a reference that has its certificate too."""
        key, certificate = make_pair(self.folder / name, kind)
        reference = self.folder / f"{name}.ref"
        users = [word for who in allow for word in ("--allow", who)]
        self.key(
            "add", name, "--in", key, "--cert", certificate, "--out", reference, *users, *options
        )
        return key, reference

    def centre(self, name="centre", device=NO_GPU, keys=None, audit=True, **how):
        folder = self.folder / name
        options = ["--device", device, "--keys", keys or self.keys]
        options += ["--gateway-socket", folder / "gateway.sock"]
        options += ["--audit", folder / "audit"] if audit else []
        return self.keep(Centre(folder, options, ready="using", **how))

    def gateway(self, centre, identity=None, options=(), socket_name="gateway.sock", **how):
        (port,) = free_ports(1)
        words = [
            "gateway",
            "--listen",
            f"127.0.0.1:{port}",
            "--socket",
            centre.folder / socket_name,
        ]
        words += ["--identity", identity or self.authority / "gateway.pem", *options]
        log = self.folder / f"gateway-{port}.log"
        gateway = self.keep(Service(log, words, "listening", GPUSSL_DEADLINE_MS=60000, **how))
        gateway.port = port
        return gateway

    def relay(self, *gateways, name="web1", identity=None, options=(), **how):
        addresses = [f"127.0.0.1:{gateway.port}" for gateway in gateways]
        words = ["--remote", *addresses, "--identity", identity or self.invite(name), *options]
        return self.keep(Relay(self.folder / name, words, CUDA_VISIBLE_DEVICES="", **how))

    def whole(self, **how):
        """Returns one of each, connected."""
        centre = self.centre(**how)
        gateway = self.gateway(centre)
        return centre, gateway, self.relay(gateway).await_gateways()


class Cable:
    """Stands between relays and a gateway. Once it is cut, bytes wait, and nobody is told."""

    def __init__(self, gateway):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.far_port = self.listener.getsockname()[1], gateway.port
        self.is_cut, self.is_over = False, False
        self.thread = threading.Thread(target=self.carry)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()

    def join(self, near):
        try:
            far = socket.create_connection(("127.0.0.1", self.far_port))
        except ConnectionError:
            near.close()
            return {}
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return {near: far, far: near}

    def carry(self):
        ends = {}
        while not self.is_over:
            ready = select.select([self.listener, *ends], [], [], 0.05)[0]
            if self.is_cut:
                time.sleep(0.02)
                continue
            for source in ready:
                if source is self.listener:
                    ends |= self.join(source.accept()[0])
                elif source in ends and not forward(source, ends[source]):
                    ends.pop(ends[source]).close()
                    ends.pop(source).close()
        for end in (self.listener, *ends):
            end.close()


def forward(source, sink):
    with contextlib.suppress(ConnectionError):
        if data := source.recv(65536):
            sink.sendall(data)
            return True
    return False
