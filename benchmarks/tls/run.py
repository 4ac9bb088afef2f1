#!/usr/bin/env python3
"""Full TLS handshakes through stock nginx and HAProxy, with gpussl and without, in one run.

Each connection makes a handshake with no resumption and fetches one byte. The servers and the
daemon share one set of cores, and the clients have the others. Everything stays on loopback.
"""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from host import KEYS, PERCENTILES, USUAL_KEYS, Host, Result, Server

PROTOCOLS = {"tls13": "TLS 1.3", "ecdhe": "TLS 1.2 ECDHE", "rsa": "TLS 1.2 RSA"}
PROGRAMS = ("nginx", "haproxy")
SATURATE = ["--connections", "256"]
# The counts that docs/servers.md recommends.
NGINX_WORKERS_PER_CORE = 8
HAPROXY_THREADS_PER_CORE = 8
HAPROXY_MAX_THREADS = 64

Rounds = list[Result]


def just_enough(server: Server) -> list[str]:
    """A demand that keeps it busy. Many connections to a worker end together, in coarse steps."""
    return ["--connections", str(min(16 * server.workers, 256))]


def median(rounds: Rounds, field: str) -> float:
    return statistics.median(float(getattr(result, field)) for result in rounds)


def ratio(rounds: Rounds, baseline: Rounds, field: str = "rate") -> str:
    pairs = zip(rounds, baseline, strict=True)
    return f"{statistics.median(getattr(a, field) / getattr(b, field) for a, b in pairs):.2f}"


def noise(control: Rounds, baseline: Rounds, field: str = "rate") -> str:
    ratios = [getattr(a, field) / getattr(b, field) for a, b in zip(control, baseline, strict=True)]
    return f"{min(ratios):.2f} to {max(ratios):.2f}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


class Benchmark:
    def __init__(self, host: Host, options: argparse.Namespace) -> None:
        self.host, self.options = host, options
        self.cores = len(host.server_cores)
        self.best_default = functools.cache(self.find_best_default)

    def cases(self) -> Iterator[tuple[str, str, str]]:
        for program in self.options.programs:
            for key in self.options.keys:
                for protocol in self.options.protocols:
                    # Only RSA has its own key exchange, and TLS 1.2 has no ML-DSA.
                    if protocol == "rsa" and key not in ("RSA-2048", "RSA-4096"):
                        continue
                    if protocol == "tls13" or not key.startswith("ML-DSA"):
                        yield program, key, protocol

    def recommended(self, program: str) -> list[Server]:
        if program == "nginx":
            return [Server(program, NGINX_WORKERS_PER_CORE * self.cores, gpussl=True)]
        threads = min(HAPROXY_THREADS_PER_CORE * self.cores, HAPROXY_MAX_THREADS)
        return [
            Server(program, threads, gpussl=True),
            Server(program, self.cores, gpussl=True, asynchronous=True),
        ]

    def once(self, server: Server, key: str, protocol: str, demand: list[str]) -> Result:
        sparse = demand[0] == "--rate" and float(demand[1]) < 500  # Too few handshakes for a p99.
        seconds = self.options.seconds * (2 if sparse else 1)
        return self.host.load(server, key, protocol, demand, seconds)

    def interleave(
        self, servers: Sequence[Server], key: str, protocol: str, demand: list[str]
    ) -> list[Rounds]:
        results: list[Rounds] = [[] for _ in servers]
        for _ in range(self.options.rounds):
            for server, rounds in zip(servers, results, strict=True):
                rounds.append(self.once(server, key, protocol, demand))
        return results

    def find_best_default(self, program: str, key: str, protocol: str) -> tuple[Server, Result]:
        servers = [Server(program, factor * self.cores) for factor in (1, 4)]
        results = [(server, self.once(server, key, protocol, SATURATE)) for server in servers]
        return max(results, key=lambda pair: pair[1].rate)

    def rate(self) -> None:
        heading(
            "Handshakes a second, 256 connections",
            *("Server", "Key", "Protocol", "gpussl", "default (workers)", "Ratio"),
            *("P-256 (cores busy)", "Of P-256", "On device", "Cores busy"),
        )
        for program, key, protocol in self.cases():
            default, _ = self.best_default(program, key, protocol)
            # RSA key exchange has no P-256 form, so it is held against TLS 1.2 with ECDHE.
            _, p256 = self.best_default(program, "P-256", protocol.replace("rsa", "ecdhe"))
            ours = self.recommended(program)
            stock, *rest = self.interleave([default, *ours], key, protocol, SATURATE)
            for server, rounds in zip(ours, rest, strict=True):
                row(
                    *(server, key, PROTOCOLS[protocol], f"{median(rounds, 'rate'):.0f}"),
                    *(f"{median(stock, 'rate'):.0f} ({default.workers})", ratio(rounds, stock)),
                    f"{p256.rate:.0f} ({p256.busy:.0%})",
                    f"{median(rounds, 'rate') / p256.rate:.2f}",
                    *(f"{median(rounds, 'on_device'):.0%}", f"{median(rounds, 'busy'):.0%}"),
                )

    def stock(self) -> None:
        heading(
            "Handshakes a second with one worker to a core, as the servers are shipped",
            *("Server", "Key", "Protocol", "gpussl", "default", "Ratio", "default / default"),
            *("CPU µs of each, gpussl", "CPU µs of each, default", "On device"),
        )
        for program, key, protocol in self.cases():
            default = Server(program, self.cores)
            servers = [default, replace(default, gpussl=True), replace(default, twin=True)]
            stock, ours, control = self.interleave(servers, key, protocol, SATURATE)
            row(
                *(default, key, PROTOCOLS[protocol]),
                *(f"{median(rounds, 'rate'):.0f}" for rounds in (ours, stock)),
                *(ratio(ours, stock), ratio(control, stock)),
                *(
                    f"{1e6 * self.cores * median(r, 'busy') / median(r, 'rate'):.0f}"
                    for r in (ours, stock)
                ),
                f"{median(ours, 'on_device'):.0%}",
            )

    def latency_at(self, share: float, with_control: bool) -> None:
        heading(
            f"Latency in ms at {share:.0%} of the default provider's peak, random arrivals",
            *("Server", "Key", "Protocol", "Offered /s", "gpussl p50, p90, p99"),
            *("default p50, p90, p99", "Ratio p50, p99", "default / default", "On device"),
        )
        for program, key, protocol in self.cases():
            default, peak = self.best_default(program, key, protocol)
            offered = f"{share * peak.rate:.0f}"
            ours = self.recommended(program)
            controls = [replace(default, twin=True)] if with_control else []
            stock, *rest = self.interleave(
                [default, *ours, *controls], key, protocol, ["--rate", offered]
            )
            spreads = [
                ", ".join(f"{median(rounds, field):.2f}" for field in ("p50", "p90", "p99"))
                for rounds in (*rest, stock)
            ]
            ratios = [f"{ratio(r, stock, 'p50')}, {ratio(r, stock, 'p99')}" for r in rest]
            for i, server in enumerate(ours):
                row(
                    *(server, key, PROTOCOLS[protocol], offered, spreads[i], spreads[-1]),
                    *(ratios[i], ratios[-1] if controls else ""),
                    f"{median(rest[i], 'on_device'):.0%}",
                )

    def light(self) -> None:
        self.latency_at(0.05, with_control=True)

    def heavy(self) -> None:
        self.latency_at(0.9, with_control=False)

    def concurrency(self) -> None:
        counts = ("1", "8", "64", "512")
        protocol, key = self.options.protocols[0], self.options.keys[0]
        heading(
            f"Handshakes a second against connections, {key}, {PROTOCOLS[protocol]}",
            *("Server", "Provider", *counts),
        )
        for program in self.options.programs:
            default, _ = self.best_default(program, key, protocol)
            for server in (default, *self.recommended(program)):
                results = [self.once(server, key, protocol, ["--connections", n]) for n in counts]
                provider = "gpussl" if server.gpussl else "default"
                row(server, provider, *(f"{result.rate:.0f}" for result in results))

    def spread(self) -> None:
        program, key, protocol = next(self.cases())
        heading(
            f"Handshake latency in ms by percentile, {program}, {key}, {PROTOCOLS[protocol]}",
            *("Provider", "Load", *PERCENTILES),
        )
        default, peak = self.best_default(program, key, protocol)
        servers = {"default": default, "gpussl": self.recommended(program)[0]}
        for share in (0.05, 0.9):
            demand = ["--rate", f"{share * peak.rate:.0f}"]
            results = self.interleave(list(servers.values()), key, protocol, demand)
            for name, rounds in zip(servers, results, strict=True):
                columns = zip(*(result.spread for result in rounds), strict=True)
                cells = (f"{statistics.median(column):.2f}" for column in columns)
                row(name, f"{share:.0%} of default's peak", *cells)

    def files(self) -> None:
        sizes = [1 << power for power in (2, 6, 10, 13)]
        heading(
            "MB a second against a file's KiB, a handshake for each, nginx, RSA-2048, AES128-SHA",
            *("Provider", *map(str, sizes)),
        )
        for size in sizes:
            (self.host.scratch / str(size << 10)).write_bytes(bytes(size << 10))
        default, _ = self.best_default("nginx", "RSA-2048", "rsa")
        for name, server in (("default", default), ("gpussl", self.recommended("nginx")[0])):
            cells = []
            for size in sizes:
                demand = ["--connections", "64", "--file-bytes", str(size << 10)]
                rate = self.once(server, "RSA-2048", "rsa", demand).rate
                cells.append(f"{rate * (size << 10) / 1e6:.0f}")
            row(name, *cells)

    def workers(self) -> None:
        factors = (1, 2, 4, 8, 16)
        protocol = self.options.protocols[0]
        heading(
            f"Handshakes a second against blocking workers a core, gpussl, {PROTOCOLS[protocol]}",
            *("Server", "Key", *map(str, factors)),
        )
        for program in self.options.programs:
            most = HAPROXY_MAX_THREADS if program == "haproxy" else 512
            servers = [Server(program, min(f * self.cores, most), gpussl=True) for f in factors]
            for key in self.options.keys:
                results = [self.once(server, key, protocol, SATURATE) for server in servers]
                row(program, key, *(f"{result.rate:.0f}" for result in results))


SECTIONS = ("stock", "rate", "light", "heavy", "concurrency", "spread", "files", "workers")


def parser_for(description: str, seconds: float, rounds: int) -> argparse.ArgumentParser:
    """Has the options that all the TLS benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--server-cores", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=seconds, help="for each measurement")
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--device", default="auto", help="as for gpussl serve")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    return parser


def parse_options() -> argparse.Namespace:
    parser = parser_for(__doc__, seconds=1.0, rounds=3)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--keys", nargs="+", choices=KEYS, default=["RSA-2048", "RSA-4096"])
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    keys = list(dict.fromkeys([*USUAL_KEYS, *options.keys]))
    with (
        tempfile.TemporaryDirectory() as scratch,
        Host(options.build.resolve(), Path(scratch), options.server_cores, keys) as host,
    ):
        host.start_daemon(options.device)
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line.split(": ")[1] for line in lines if "model name" in line), "a CPU")
        openssl = subprocess.check_output(["openssl", "version"], text=True).split(" (")[0].strip()
        device = json.loads(host.status())["devices"][0]["name"]
        print(
            f"{processor}: {len(host.server_cores)} cores for the server and the daemon,"
            f" {len(host.client_cores)} for clients; {openssl}; {device}"
        )
        benchmark = Benchmark(host, options)
        for section in options.sections:
            getattr(benchmark, section)()
        status = json.loads(host.status())
        print("\nCounters:", json.dumps({name: status[name] for name in ("rsa", "ecdsa", "mldsa")}))


if __name__ == "__main__":
    main()
