#!/usr/bin/env python3
"""gpussl-mpi signing with RSA-2048 on this host: on the GPU, on CPU ranks, and with more input.

Times are those that the program reports: from the first block until the output has its name.
"""

import argparse
import hashlib
import os
import random
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    seconds: float
    on_device: int
    peak_mib: float  # Of the largest process.
    digest: str


def sign(build: Path, folder: Path, blocks: int, ranks: int, variables: dict[str, str]) -> Result:
    seeded = random.Random(1)
    with (folder / "in").open("wb") as file:
        for first in range(0, blocks, 1 << 16):
            file.write(seeded.randbytes(32 * min(1 << 16, blocks - first)))
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    command += ["-n", str(ranks), str(build / "gpussl-mpi"), "sign", "--padding", "pkcs1"]
    command += [f"--{name}={folder / name}" for name in ("key", "in", "out")]
    process = subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE)
    assert process.stderr is not None
    said = process.stderr.read().decode()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    found = re.search(r"in ([\d.]+) s on \d+ ranks: (\d+) on a device", said)
    if process.returncode or not found:
        raise SystemExit(said)
    digest = hashlib.sha256()
    with (folder / "out").open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    (folder / "out").unlink()
    return Result(float(found[1]), int(found[2]), usage.ru_maxrss / 1024, digest.hexdigest()[:12])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    parser.add_argument("--device", default="0")
    parser.add_argument("--folder", default="/dev/shm", help="for the files; a disk may be slower")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    options = parser.parse_args()
    on_gpu, on_cpu = {"GPUSSL_DEVICE": options.device}, {"GPUSSL_OFFLOAD": "never"}
    cases = [(1, 5e5, on_gpu), (1, 5e6, on_gpu), (1, 1e4, on_cpu), (8, 1e4, on_cpu)]

    print("gpussl-mpi, RSA-2048 signatures\n")
    print("| Ranks | Blocks | On device | Seconds | Per second | Peak MiB | Output's SHA-256 |")
    print("|" + "---|" * 7)
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
        for ranks, size, variables in cases:
            blocks = max(1, int(size * options.scale))
            result = sign(options.build, folder, blocks, ranks, variables)
            print(
                f"| {ranks} | {blocks} | {result.on_device / blocks:.0%} | {result.seconds:.3f} "
                f"| {blocks / result.seconds:.0f} | {result.peak_mib:.0f} | {result.digest} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
