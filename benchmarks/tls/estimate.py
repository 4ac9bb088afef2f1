#!/usr/bin/env python3
"""What gpussl estimate says of some cores, beside what nginx then makes on them, in turns."""

import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from host import USUAL_KEYS, Host, Server, pinned
from run import SATURATE, heading, parser_for, row


def compare(host: Host, rounds: int, seconds: float) -> None:
    pairs: dict[tuple[str, Server], list[tuple[float, float]]] = defaultdict(list)
    for _ in range(rounds):
        command = pinned(host.server_cores, host.build / "gpussl", "estimate", "--json")
        report = json.loads(subprocess.check_output(command))
        print(json.dumps(report), flush=True)
        default = Server("nginx", report["stock_workers"])
        servers = {
            "default_per_s": default,
            "stock_per_s": Server("nginx", report["stock_workers"], gpussl=True),
            "tuned_per_s": Server("nginx", report["tuned_workers"], gpussl=True),
        }
        estimates = {("P-256", default): report["ecdsa_per_s"]} | {
            (key["name"], server): key[field]
            for key in report["keys"] + report["other_keys"]
            if key["name"] in host.keys
            for field, server in servers.items()
        }
        for (key, server), estimate in estimates.items():
            rate = host.load(server, key, "tls13", SATURATE, seconds).rate
            pairs[key, server].append((estimate, rate))
    heading(
        "Handshakes a second by gpussl estimate and as measured, TLS 1.3",
        *("Server", "Key", "Provider", "Estimated", "Measured", "Ratio"),
    )
    for (key, server), results in pairs.items():
        row(
            *(server, key, "gpussl" if server.gpussl else "default"),
            *(f"{statistics.median(column):.0f}" for column in zip(*results, strict=True)),
            f"{statistics.median(estimate / rate for estimate, rate in results):.2f}",
        )


def main() -> None:
    options = parser_for(__doc__, seconds=0.5, rounds=3).parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Host(
            options.build.resolve(), Path(scratch), options.server_cores, (*USUAL_KEYS, "P-384")
        ) as host,
    ):
        host.start_daemon(options.device)
        compare(host, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
