#!/usr/bin/env python3
"""What gpussl costs where it has nothing to do, in turns with the default provider and its control.

That is in a server whose key it leaves to OpenSSL, and in a client that only verifies. This needs
no GPU and no daemon.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from host import KEYS, Host, Server
from run import (
    PROGRAMS,
    Benchmark,
    Rounds,
    heading,
    just_enough,
    median,
    noise,
    parser_for,
    ratio,
    row,
)

FIGURES = ("default", "gpussl / default", "default / default", "Its range")


def cells(stock: Rounds, ours: Rounds, control: Rounds, field: str) -> list[str]:
    ratios = [ratio(rounds, stock, field) for rounds in (ours, control)]
    return [f"{median(stock, field):.0f}", *ratios, noise(control, stock, field)]


def servers(host: Host, options: argparse.Namespace) -> None:
    heading(
        "TLS 1.3 handshakes a second with a key file",
        "Server",
        "Key",
        *FIGURES,
        "Cores busy",
        "Ratio by CPU time",
    )
    for program in options.programs:
        default = Server(program, options.server_cores)
        turns = [default, replace(default, gpussl=True), replace(default, twin=True)]
        for key in [each for each in options.keys if not each.startswith("RSA")]:
            stock, ours, control = Benchmark(host, options).interleave(
                turns, key, "tls13", just_enough(default)
            )
            row(
                default,
                key,
                *cells(stock, ours, control, "rate"),
                f"{median(stock, 'busy'):.0%}",
                ratio(ours, stock, "full_rate"),
            )


def client(host: Host, options: argparse.Namespace) -> None:
    """The server may be the limit, so this goes by the client's CPU time, its start included."""
    heading(
        "A client's TLS 1.3 handshakes for each second of its CPU time", "Server's key", *FIGURES
    )
    server = Server("nginx", options.server_cores)
    for key in options.keys:
        stock, ours, control = results = Rounds(), Rounds(), Rounds()
        for _ in range(options.rounds):
            for rounds in results:
                case = (server, key, "tls13", just_enough(server), options.seconds)
                rounds.append(host.load(*case, gpussl_in_client=rounds is ours))
        row(key, *cells(stock, ours, control, "client_rate"))


def main() -> None:
    sections = {"servers": servers, "client": client}
    parser = parser_for(__doc__, seconds=1.0, rounds=9)
    keys = ["RSA-2048", "P-256", "P-384", "P-521", "Ed25519"]
    parser.add_argument("--keys", nargs="+", choices=KEYS, default=keys)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=["nginx"])
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Host(options.build.resolve(), Path(scratch), options.server_cores, options.keys) as host,
    ):
        for section in options.sections:
            sections[section](host, options)


if __name__ == "__main__":
    main()
