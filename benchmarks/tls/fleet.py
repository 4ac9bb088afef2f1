#!/usr/bin/env python3
"""A fleet on loopback, beside the local daemon and two key servers that have only their CPUs.

One is gpussl with no device. The other is p11-kit's server with SoftHSM: install p11-kit and
softhsm2, or give --peer-root. The section `crowd` needs grpcio-tools.
"""

import argparse
import contextlib
import importlib
import os
import queue
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fleet_host import NO_GPU, Door, FleetHost, Report, cpu_seconds, resident_mib
from host import KEYS, Server
from run import (
    NGINX_WORKERS_PER_CORE,
    SATURATE,
    heading,
    just_enough,
    median,
    parser_for,
    ratio,
    row,
)

SECTIONS = ("latency", "rate", "stock", "delay", "peers", "failover", "crowd")
RELAYS = 8
CROWD = 1000


def middle(reports: list[Report], field: str) -> float:
    return statistics.median(report[field] for report in reports)


class Benchmark:
    def __init__(self, host: FleetHost, options: argparse.Namespace) -> None:
        self.host, self.options = host, options
        self.centre = host.centre(options.device)
        self.gateway = host.gateway(self.centre)
        self.relay = host.relay(self.gateway)
        self.everywhere = sorted(os.sched_getaffinity(0))

    def words(self, mode: str, seconds: float = 0) -> list[str]:
        return [mode, str(seconds or self.options.seconds), f"{self.host.scratch}/RSA-2048.ref"]

    def held(self) -> tuple[int, int]:
        counts = self.host.status_of(self.centre)["held_keys"]
        return counts["device"], counts["cpu"]

    def on_device(self, before: tuple[int, int]) -> str:
        device, cpu = (now - then for now, then in zip(self.held(), before, strict=True))
        return f"{device / max(device + cpu, 1):.0%}"

    def remote_calls(self) -> int:
        return int(self.host.gateways_of(self.relay)[0]["results"]["done"])

    def latency(self) -> None:
        heading(
            "One blocking caller's RSA-2048 signature, in µs",
            *("Through", "Median", "p99", "Added to the median", "On device"),
        )
        local = self.host.through(self.centre, "always")
        ways = {"the local daemon": local, "a relay": self.host.through(self.relay)}
        cores = self.host.server_cores
        self.host.sign(self.words("calls", 0.2), [local], cores)
        reports: dict[str, list[Report]] = {name: [] for name in ways}
        relay = self.host.relays[self.relay]
        before, spent, calls_before = self.held(), cpu_seconds(relay), self.remote_calls()
        for _ in range(self.options.rounds):
            for name, variables in ways.items():
                reports[name] += self.host.sign(self.words("calls"), [variables], cores)
        for name, each in reports.items():
            added = middle(each, "p50") - middle(reports["the local daemon"], "p50")
            figures = (middle(each, "p50"), middle(each, "p99"), added)
            row(name, *(f"{figure:.0f}" for figure in figures), self.on_device(before))
        each_call = 1e6 * (cpu_seconds(relay) - spent) / (self.remote_calls() - calls_before)
        print(f"\nThe relay took {each_call:.0f} µs of CPU for each, with any polling.")

    def rate(self) -> None:
        heading(
            f"RSA-2048 through one gateway, from the batch API behind {RELAYS} relays",
            *("Signatures a second", "The gateway's CPU µs for each", "On device"),
        )
        relays = [self.host.relay(self.gateway, cores=self.everywhere) for _ in range(RELAYS)]
        callers = [self.host.through(relay) for relay in relays]
        for _ in range(self.options.rounds):
            before, spent = self.held(), cpu_seconds(self.gateway.process)
            reports = self.host.sign(self.words("payloads"), callers, self.everywhere)
            each = (cpu_seconds(self.gateway.process) - spent) / (sum(self.held()) - sum(before))
            rate = sum(report["rate"] for report in reports)
            row(f"{rate:.0f}", f"{1e6 * each:.2f}", self.on_device(before))

    def compare(self, ours: Server, theirs: Server, key: str, demand: list[str]) -> None:
        results = [
            [
                self.host.handshakes(each, key, demand, self.options.seconds)
                for each in (ours, theirs)
            ]
            for _ in range(self.options.rounds)
        ]
        own, other = map(list, zip(*results, strict=True))
        rates = (f"{median(rounds, 'rate'):.0f}" for rounds in (own, other))
        clients = median(own, "rate") / median(own, "client_rate") / len(self.host.client_cores)
        shares = (f"{share:.0%}" for share in (median(own, "on_device"), clients))
        row(ours, key, *rates, ratio(own, other), *shares)

    def stock(self) -> None:
        heading(
            "TLS 1.3 handshakes a second, with the relay on the server's cores",
            *("Server", "Key", "Behind a relay", "default", "Ratio", "On device", "Clients busy"),
        )
        default = Server("nginx", len(self.host.server_cores))
        ours = replace(default, gpussl=True, held=tuple(self.host.keys))
        self.host.relay_of[ours] = self.relay
        for key in self.options.keys:
            self.compare(ours, default, key, just_enough(default))

    def delay(self) -> None:
        heading(
            "The same with 1 ms of delay each way",
            *("Server", "Key", "With the delay", "Without", "Ratio", "On device", "Clients busy"),
        )
        relay = self.host.relay(self.host.cable(self.gateway, 1000))
        cores, held = len(self.host.server_cores), tuple(self.host.keys)
        for near in (
            Server("nginx", 2 * NGINX_WORKERS_PER_CORE * cores, gpussl=True, held=held),
            Server("haproxy", cores, gpussl=True, asynchronous=True, held=held),
        ):
            far = replace(near, twin=True)
            self.host.relay_of |= {near: self.relay, far: relay}
            self.compare(far, near, "RSA-2048", SATURATE)

    def p11_kit(self) -> tuple[list[str], dict[str, str]]:
        """Starts its server, and returns what a fleet_load needs to use it."""
        root, folder = self.options.peer_root / "usr", self.host.scratch / "softhsm"
        module = root / "lib/softhsm/libsofthsm2.so"
        client = next(root.glob("lib/*/pkcs11/p11-kit-client.so"), None)
        if client is None or not module.exists():
            raise SystemExit("install p11-kit and softhsm2, or give --peer-root")
        (folder / "tokens").mkdir(parents=True)
        (folder / "conf").write_text(f"directories.tokendir = {folder}/tokens\n")
        variables = {
            "SOFTHSM2_CONF": f"{folder}/conf",
            "P11_KIT_PRIVATEDIR": f"{root}/libexec/p11-kit",
            "P11_KIT_SERVER_ADDRESS": f"unix:path={folder}/socket",
        }
        tool = [root / "bin/softhsm2-util", "--module", module, "--pin", "1234", "--label", "key"]
        for words in (
            ["--init-token", "--free", "--so-pin", "1234"],
            ["--import", self.host.scratch / "RSA-2048.pem", "--token", "key", "--id", "01"],
        ):
            subprocess.check_output([*tool, *words], env=os.environ | variables)
        server = [root / "libexec/p11-kit/p11-kit-server", "-f", "-n", folder / "socket"]
        server += ["--provider", module, "pkcs11:token=key"]
        self.host.spawn(self.host.central_cores, *server, **variables)
        self.host.wait_until((folder / "socket").exists)
        return ["token", str(self.options.seconds), str(client)], variables

    def peers(self) -> None:
        many = 4 * len(self.host.central_cores)
        heading(
            f"Key servers on {len(self.host.central_cores)} cores, for blocking RSA-2048 calls",
            *("Key server", "µs for a lone caller", f"Signatures a second for {many} callers"),
        )
        without = self.host.relay(self.host.gateway(self.host.centre(NO_GPU)))
        servers = {
            "gpussl with its device": (self.words("calls"), self.host.through(self.relay)),
            "gpussl with no device": (self.words("calls"), self.host.through(without)),
            "p11-kit and SoftHSM, on a Unix socket with no TLS": self.p11_kit(),
        }
        for name, (words, variables) in servers.items():
            lone, rates = [], []
            for _ in range(self.options.rounds):
                lone += self.host.sign(words, [variables], self.host.server_cores)
                reports = self.host.sign(words, many * [variables], self.host.server_cores)
                rates.append(sum(report["rate"] for report in reports))
            row(name, f"{middle(lone, 'p50'):.0f}", f"{statistics.median(rates):.0f}")

    def longest_stall(self, harm: str) -> float:
        gateways = [self.host.gateway(self.centre) for _ in range(2)]
        doors: list[Door] = [self.host.cable(gateway, 0) for gateway in gateways]
        relay = self.host.relay(*doors)

        def harm_the_busier() -> None:
            before = [each["results"]["done"] for each in self.host.gateways_of(relay)]
            time.sleep(0.05)
            now = [each["results"]["done"] for each in self.host.gateways_of(relay)]
            victim = int(now[1] - before[1] > now[0] - before[0])
            process = (doors if harm == "cut off silently" else gateways)[victim].process
            process.send_signal(signal.SIGKILL if harm == "killed" else signal.SIGSTOP)

        callers = 4 * [self.host.through(relay)]
        words = self.words("calls", max(self.options.seconds, 0.5))
        reports = self.host.sign(words, callers, self.host.server_cores, harm_the_busier)
        for door in gateways + doors:
            door.process.kill()
        return max(report["longest"] for report in reports)

    def failover(self) -> None:
        heading("No call fails when one of two gateways is", "Harm", "The longest call, in ms")
        for harm in ("killed", "stopped", "cut off silently"):
            longest = max(self.longest_stall(harm) for _ in range(self.options.rounds))
            row(harm, f"{longest / 1e3:.0f}")

    def crowd(self) -> None:
        heading(
            "Connections at once, each of which signs and stays",
            *("Connections", "Served", "The gateway's MiB before", "With them", "KiB for each"),
        )
        sys.path.append(str(Path(__file__).parents[2] / "examples/fleet"))
        client, grpc = map(importlib.import_module, ("client", "grpc"))
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        gateway = self.host.gateway(self.centre)
        self.host.relay(gateway)
        before, user = resident_mib(gateway.process), self.host.scratch.owner()
        identities = [client.credentials(self.host.invite()) for _ in range(RELAYS)]
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        served = 0
        with contextlib.ExitStack() as stack:
            for number in range(CROWD):
                channel = grpc.secure_channel(
                    f"127.0.0.1:{gateway.port}", identities[number % RELAYS], own
                )
                stub = client.services.GatewayStub(stack.enter_context(channel))
                key = next(each for each in client.keys_of(stub, user) if each.name == "RSA-2048")
                outbox = queue.SimpleQueue[object]()
                stack.callback(outbox.put, None)
                use = client.use_of(user, key)
                outbox.put(client.messages.Requests(keys=[use], requests=[{"input": bytes(256)}]))
                call = stub.Operate(iter(outbox.get, None))
                stack.callback(call.cancel)
                served += next(call).answers[0].result == client.messages.Answer.DONE
            time.sleep(0.2)  # The gateway reports ten times a second.
            reports = self.host.status_of(self.centre)["fleet"]["gateways"]
            (report,) = (each for each in reports if each["address"].endswith(f":{gateway.port}"))
            connected = sum(each["streams"] for each in report["hosts"]) - 1
            after = resident_mib(gateway.process)
        each = 1024 * (after - before) / CROWD
        row(connected, served, f"{before:.0f}", f"{after:.0f}", f"{each:.0f}")


def main() -> None:
    parser = parser_for(__doc__, seconds=1.0, rounds=3)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    keys = ["RSA-4096", "P-384", "RSA-2048"]
    parser.add_argument("--keys", nargs="+", choices=KEYS, default=keys, help="for stock")
    parser.add_argument("--peer-root", type=Path, default=Path("/"), help="where they are unpacked")
    parser.add_argument("--central-cores", type=int, help="for the GPU's host, and no client")
    options = parser.parse_args()
    keys = sorted({"RSA-2048", *(options.keys if "stock" in options.sections else [])})
    with (
        tempfile.TemporaryDirectory() as scratch,
        FleetHost(options.build.resolve(), Path(scratch), options.server_cores, keys) as host,
    ):
        if options.central_cores:
            host.set_apart(options.central_cores)
        benchmark = Benchmark(host, options)
        for section in options.sections:
            getattr(benchmark, section)()


if __name__ == "__main__":
    main()
