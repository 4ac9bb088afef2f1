#!/usr/bin/env python3
"""nginx with a key that only the daemon holds: against the key's file, and with no GPU.

With --device none it measures only the second. The daemon shares the server's cores.
"""

import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from host import KEYS, Host, Server
from run import (
    NGINX_WORKERS_PER_CORE,
    Benchmark,
    heading,
    just_enough,
    median,
    noise,
    parser_for,
    ratio,
    row,
)

NO_GPU = "99"


def start_holding(host: Host, device: str) -> None:
    folder = ["--keys", str(host.scratch / "keys")]
    users = ["--allow", "nobody", "--allow", str(host.scratch.stat().st_uid)]
    for key in host.keys:
        files = ["--in", f"{host.scratch / key}.pem", "--out", f"{host.scratch / key}.ref"]
        subprocess.check_output([host.build / "gpussl", "key", "add", key, *folder, *files, *users])
    host.start_daemon(device, *folder)
    while '"starting"' in host.status():
        time.sleep(0.05)


def compare(benchmark: Benchmark, peer: Server, key: str) -> None:
    held = replace(peer, gpussl=True, held=(key,))
    servers = [peer, held, replace(peer, twin=True)]
    theirs, ours, control = benchmark.interleave(servers, key, "tls13", just_enough(peer))
    row(
        *(
            peer,
            key,
            "gpussl, with the GPU" if peer.gpussl else "the default provider, with no GPU",
        ),
        *(f"{median(rounds, 'rate'):.0f}" for rounds in (ours, theirs)),
        *(ratio(ours, theirs), ratio(control, theirs), noise(control, theirs)),
        *(f"{median(theirs, 'busy'):.0%}", ratio(ours, theirs, "full_rate")),
        f"{median(ours, 'on_device'):.0%}",
    )


def main() -> None:
    parser = parser_for(__doc__, seconds=1.0, rounds=9)
    parser.add_argument("--keys", nargs="+", choices=KEYS, default=["RSA-2048", "P-256"])
    options = parser.parse_args()
    cores = options.server_cores
    peers = {NO_GPU: [Server("nginx", cores)]}
    if options.device != "none":
        counts = (cores, NGINX_WORKERS_PER_CORE * cores)
        peers[options.device] = [Server("nginx", workers, gpussl=True) for workers in counts]

    heading(
        f"TLS 1.3 handshakes a second with a held key, on {cores} cores with the daemon",
        *("Server", "Key", "Against its file under", "Held", "File", "Ratio"),
        *("File / file", "Its range", "Cores busy, file", "Ratio by CPU time", "On device"),
    )
    for device, servers in peers.items():
        with (
            tempfile.TemporaryDirectory() as scratch,
            Host(options.build.resolve(), Path(scratch), cores, options.keys) as host,
        ):
            start_holding(host, device)
            for key in options.keys:
                for server in servers:
                    compare(Benchmark(host, options), server, key)


if __name__ == "__main__":
    main()
