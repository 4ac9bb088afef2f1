#!/usr/bin/env python3
"""RSA-2048 signatures from Python and from the shell, beside the C interface and PyJWT.

It needs NumPy, cryptography and PyJWT, which verify a sample of every output. A ratio is the median
of interleaved rounds, and the control is the C interface against itself. `--sections held` compares
a key's file with a reference, for which it starts a daemon of its own.
"""

import argparse
import base64
import contextlib
import functools
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import jwt
import numpy
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = 300
KEY = rsa.generate_private_key(65537, 2048)
Timer = Callable[[], float]  # It does the work once, and returns the seconds.


@dataclass(frozen=True)
class Bench:
    build: Path
    folder: Path
    scale: float
    rounds: int

    def count(self, full: float) -> int:
        return max(1, int(full * self.scale))


def sample_of(count: int) -> list[int]:
    return [0, count - 1, *random.sample(range(count), min(SAMPLE, count))]


def verify(digests: Any, signatures: Any) -> None:
    assert len(digests) == len(signatures)
    public, prehashed = KEY.public_key(), utils.Prehashed(hashes.SHA256())
    for i in sample_of(len(digests)):
        public.verify(bytes(signatures[i]), bytes(digests[i]), padding.PKCS1v15(), prehashed)


def random_digests(count: int) -> Any:
    return numpy.frombuffer(numpy.random.default_rng(1).bytes(32 * count), "u1").reshape(count, 32)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|" + "---|" * len(columns), flush=True)


def compare(bench: Bench, count: int, reference: Timer, timers: dict[str, Timer]) -> None:
    """Prints a row for the reference, whose ratio is the control, and one for each timer."""
    timers = {"The C interface": reference} | timers
    rounds = []
    for _ in range(bench.rounds):
        base = reference()
        rounds.append([(seconds := timer(), base / seconds) for timer in timers.values()])
    for name, results in zip(timers, zip(*rounds, strict=True), strict=True):
        seconds, ratio = map(median, zip(*results, strict=True))
        print(f"| {name} | {seconds:.3f} | {count / seconds:.0f} | {ratio:.2f} |", flush=True)


@contextlib.contextmanager
def c_interface(bench: Bench, count: int) -> Iterator[Timer]:
    command = [f"{bench.build}/benchmarks/c_interface", f"{bench.folder}/key", str(count)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as peer:

        def once() -> float:
            assert peer.stdin and peer.stdout
            peer.stdin.write(b"\n")
            return float(peer.stdout.readline())

        once()
        yield once


def python_section(bench: Bench) -> None:
    sys.path.insert(0, str(bench.build / "python"))
    import gpussl

    count = bench.count(1e6)
    array = random_digests(count)
    heading(f"Python, {count} digests in a call", "Caller", "Seconds", "Per second", "Of C's rate")
    with gpussl.Engine() as engine, c_interface(bench, count) as reference:
        key = engine.load_key(KEY)

        def timed(digests: Any) -> float:
            start = time.perf_counter()
            signatures = key.sign(digests)
            seconds = time.perf_counter() - start
            verify(digests, signatures)
            return seconds

        first = timed(array)
        kinds = {"A NumPy array": array, "A list of bytes": list(map(bytes, array))}
        compare(bench, count, reference, {n: functools.partial(timed, x) for n, x in kinds.items()})
        print(f"| The engine's first call, with the array | {first:.3f} | {count / first:.0f} | |")
        stats = engine.stats()
    share = stats["rsa"]["device"] / (stats["rsa"]["device"] + stats["rsa"]["cpu"])
    print(f"\n{share:.1%} ran on the device, {stats['device_name'] or 'which was missing'}.")


@contextlib.contextmanager
def holding_daemon(bench: Bench, *options: str) -> Iterator[Path]:
    """Yields the socket of a daemon that holds the key, once its GPU has started or failed to."""
    program, socket, keys = bench.build / "gpussl", bench.folder / "socket", bench.folder / "keys"
    if not keys.exists():
        files = [f"--in={bench.folder}/key", f"--out={bench.folder}/reference", f"--keys={keys}"]
        add = [str(program), "key", "add", "bench", f"--allow={os.geteuid()}", *files]
        subprocess.run(add, check=True, stdout=subprocess.DEVNULL)
    log = bench.folder / "daemon.log"
    serve = [str(program), "serve", f"--socket={socket}", f"--keys={keys}", *options]
    with log.open("w") as said, subprocess.Popen(serve, stderr=said) as daemon:
        try:
            deadline = time.monotonic() + 60
            while not all(word in log.read_text() for word in ("serving", "using")):
                assert daemon.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield socket
        finally:
            daemon.terminate()


def held_section(bench: Bench) -> None:
    """Each row has the GPU to itself, since two processes on one would take turns."""
    sys.path.insert(0, str(bench.build / "python"))
    import gpussl

    digests = random_digests(bench.count(1e6))
    audit = bench.folder / "audit"

    def row(name: str, key_file: str, socket: Path | None = None) -> None:
        with gpussl.Engine(socket=socket) as engine:
            key = engine.load_key(bench.folder / key_file)
            key.sign(digests[: len(digests) // 4 + 1])
            rates, busy = [], []
            for _ in range(bench.rounds):
                start, start_on_cpu = time.perf_counter(), time.process_time()
                signatures = key.sign(digests)
                seconds = time.perf_counter() - start
                busy.append((time.process_time() - start_on_cpu) / seconds)
                rates.append(len(digests) / seconds)
                verify(digests, signatures)
            counts = engine.stats()["rsa"]
        done = counts["device"] + counts["cpu"]
        if audit.exists():
            with audit.open("rb") as lines:
                assert sum(1 for _ in lines) >= done
            audit.unlink()
        spread = f"{min(rates):.0f} to {max(rates):.0f}"
        shares = f"{counts['device'] / done:.1%} | {median(busy):.1f}"
        print(f"| {name} | {median(rates):.0f} | {spread} | {shares} |", flush=True)

    title = f"Python, {len(digests)} digests in a call, by where the key is"
    heading(title, "Key", "Per second", "Range", "On the device", "The caller's busy cores")
    with holding_daemon(bench) as socket:
        row("By reference", "reference", socket)
    with holding_daemon(bench, f"--audit={audit}") as socket:
        row("By reference, with --audit", "reference", socket)
    row("In its file", "key")


def sign_file(bench: Bench, digests: Any, form: str) -> float:
    """Times the whole process, from the input's file to the output's."""
    files = [f"--{name}={bench.folder / name}" for name in ("key", "out")]
    command = [f"{bench.build}/gpussl", "sign", "--padding=pkcs1", f"--format={form}", *files]
    source = bench.folder / f"{form}-{len(digests)}"
    if not source.exists():
        encode = {"raw": None, "hex": base64.b16encode, "base64": base64.b64encode}[form]
        source.write_bytes(b"\n".join(map(encode, digests)) if encode else digests.tobytes())
    start = time.perf_counter()
    subprocess.run([*command, f"--in={source}"], check=True, stderr=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    output = numpy.memmap(bench.folder / "out", "u1", "r").reshape(len(digests), -1)
    decode = {"raw": bytes, "hex": bytes.fromhex, "base64": base64.b64decode}[form]
    chosen = sample_of(len(digests))
    lines: list[Any] = [output[i] if form == "raw" else bytes(output[i]).decode() for i in chosen]
    verify(digests[chosen], list(map(decode, lines)))  # type: ignore[call-overload]
    (bench.folder / "out").unlink()
    return seconds


def command_section(bench: Bench) -> None:
    count = bench.count(5e6)
    digests = random_digests(count)
    title = (
        f"gpussl sign, {count} digests; the C interface is warm, and the rest are whole processes"
    )
    heading(title, "Caller", "Seconds", "Per second", "Of C's rate")

    def c_program() -> float:
        """It reads and writes in turn with its signing, as a first program in C would."""
        with (bench.folder / f"raw-{count}").open("rb") as source:
            command = [bench.build / "examples" / "sign_digests", bench.folder / "key"]
            start = time.perf_counter()
            subprocess.run(command, stdin=source, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    timers: dict[str, Timer] = {
        "gpussl sign": functools.partial(sign_file, bench, digests, "raw"),
        "examples/sign_digests.c, with its output discarded": c_program,
    }
    with c_interface(bench, count) as reference:
        compare(bench, count, reference, timers)


def formats_section(bench: Bench) -> None:
    digests = random_digests(bench.count(5e6))
    heading(f"gpussl sign, {len(digests)} lines, as a whole process", "Format", "Per second")
    for form in ("hex", "base64"):
        print(f"| {form} | {len(digests) / sign_file(bench, digests, form):.0f} |", flush=True)


def memory_section(bench: Bench) -> None:
    heading(
        "gpussl sign, with ten times the input", "Digests", "On the device", "Peak resident MiB"
    )
    # A child's peak starts from its parent's memory, so a small process must come between.
    meter = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    meter += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    files = [f"--{name}={bench.folder / name}" for name in ("key", "in", "out")]
    command = [sys.executable, "-Sc", meter, f"{bench.build}/gpussl", "sign", "--padding=pkcs1"]
    for count in (bench.count(5e5), 10 * bench.count(5e5)):
        digests = random_digests(count)
        digests.tofile(bench.folder / "in")
        result = subprocess.run(command + files, capture_output=True, check=True, text=True)
        verify(digests, numpy.memmap(bench.folder / "out", "u1", "r").reshape(count, -1))
        (bench.folder / "out").unlink()
        on_device = int(re.findall(r"(\d+) on a device", result.stderr)[0])
        print(
            f"| {count} | {on_device / count:.1%} | {int(result.stdout) / 1024:.0f} |", flush=True
        )


def issue_with_pyjwt(lines: list[bytes]) -> list[str]:
    """The key was loaded once, before the pool's processes were forked."""
    now = int(time.time())
    times = {"iat": now, "exp": now + 3600}
    return [jwt.encode(times | json.loads(line), KEY, algorithm="RS256") for line in lines]


def tokens_section(bench: Bench) -> None:
    cores = len(os.sched_getaffinity(0))
    line = b'{"iss": "https://id.example", "aud": "api", "sub": "user%d", "scope": "read write"}'
    lines = [line % i for i in range(bench.count(3e6))]
    (bench.folder / "in").write_bytes(b"\n".join(lines))
    command = [sys.executable, f"{ROOT}/examples/issue_tokens.py", f"{bench.folder}/key"]
    variables = os.environ | {"PYTHONPATH": f"{bench.build}/python"}

    def rate_of(tokens: list[Any], count: int, seconds: float) -> float:
        assert len(tokens) == count
        for i in sample_of(count):
            claims = jwt.decode(tokens[i], KEY.public_key(), algorithms=["RS256"], audience="api")
            assert claims["sub"] == f"user{i}"
        return count / seconds

    def example() -> float:
        with (bench.folder / "in").open("rb") as source, (bench.folder / "out").open("wb") as sink:
            start = time.perf_counter()
            subprocess.run(command, stdin=source, stdout=sink, env=variables, check=True)
        seconds = time.perf_counter() - start
        tokens = (bench.folder / "out").read_bytes().splitlines()
        (bench.folder / "out").unlink()
        return rate_of(tokens, len(lines), seconds)

    def peer() -> float:
        some = lines[: max(bench.count(4e4), 2000)]
        batches = [some[at : at + 50] for at in range(0, len(some), 50)]
        with multiprocessing.get_context("fork").Pool(cores) as pool:
            pool.map(issue_with_pyjwt, batches[: 2 * cores], chunksize=1)
            start = time.perf_counter()
            done = pool.map(issue_with_pyjwt, batches, chunksize=1)
            seconds = time.perf_counter() - start
        return rate_of([token for batch in done for token in batch], len(some), seconds)

    title = (
        f"RS256 tokens a second; the example's {len(lines)} include its start, and PyJWT is warm"
    )
    heading(title, f"PyJWT, {cores} processes", "examples/issue_tokens.py", "Ratio")
    theirs, ours = peer(), example()
    print(f"| {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f} |", flush=True)


def main() -> None:
    # PyJWT's processes are forked, which is best done before this one has an engine.
    sections = [
        tokens_section,
        command_section,
        formats_section,
        memory_section,
        held_section,
        python_section,
    ]
    names = [each.__name__.removesuffix("_section") for each in sections]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default="/dev/shm", help="for the files; a disk may be slower")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        bench = Bench(options.build.resolve(), Path(scratch), options.scale, options.rounds)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (bench.folder / "key").write_bytes(KEY.private_bytes(*form, serialization.NoEncryption()))
        for name, section in zip(names, sections, strict=True):
            if name in options.sections:
                section(bench)


if __name__ == "__main__":
    main()
