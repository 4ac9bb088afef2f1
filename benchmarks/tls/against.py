#!/usr/bin/env python3
"""The TLS servers with this build of gpussl against another build, in turns on the same cores."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from host import Host, Result, Server
from run import PROTOCOLS, SATURATE, heading, median, noise, parser_for, ratio, row

# Eight workers or threads to each of the four cores, or one that pauses its jobs.
NGINX = Server("nginx", 32, gpussl=True)
HAPROXY = Server("haproxy", 32, gpussl=True)
PAUSING = Server("haproxy", 4, gpussl=True, asynchronous=True)
RATES = [
    (NGINX, "RSA-2048", "tls13"),
    (NGINX, "RSA-4096", "rsa"),
    (HAPROXY, "RSA-2048", "ecdhe"),
    (PAUSING, "RSA-2048", "rsa"),
]
LATENCIES = [(NGINX, "RSA-2048", "tls13"), (PAUSING, "RSA-4096", "tls13")]


def compare(ours: Host, other: Host, rounds: int, seconds: float) -> None:
    def cells(case: tuple[Server, str, str], demand: list[str], fields: list[str]) -> list[str]:
        turns = [
            [host.load(*case, demand, seconds) for host in (ours, other, other)]
            for _ in range(rounds)
        ]
        new, old, again = (list[Result](column) for column in zip(*turns, strict=True))
        result = [str(case[0]), case[1], PROTOCOLS[case[2]]]
        for field in fields:
            result += [f"{median(each, field):.5g}" for each in (new, old)]
            result += [ratio(new, old, field), noise(again, old, field)]
        return [*result, f"{statistics.median(each.on_device for each in new):.0%}"]

    names, figures = ("Server", "Key", "Protocol"), ("The other", "Ratio", "The other / itself")
    heading("Handshakes a second against another build", *names, "This", *figures, "On device")
    for case in RATES:
        row(*cells(case, SATURATE, ["rate"]))
    heading(
        "Latency in ms against another build, at 90% of the default provider's peak",
        *(*names, "p50", *figures, "p99", *figures, "On device"),
    )
    for case in LATENCIES:
        server, key, protocol = case
        peak = ours.load(Server(server.program, 4), key, protocol, SATURATE, seconds).rate
        row(*cells(case, ["--rate", f"{0.9 * peak:.0f}"], ["p50", "p99"]))


def main() -> None:
    parser = parser_for(__doc__, seconds=0.5, rounds=5)
    parser.add_argument("other", type=Path, help="the other build's folder")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        hosts = []
        for build in (options.build, options.other):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            hosts.append(stack.enter_context(Host(build.resolve(), scratch, options.server_cores)))
            hosts[-1].start_daemon(options.device)
        compare(hosts[0], hosts[1], options.rounds, options.seconds)


if __name__ == "__main__":
    main()
