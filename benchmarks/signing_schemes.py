#!/usr/bin/env python3
"""ECDSA and ML-DSA from Python with a NumPy array, beside the fastest CPU code that is at hand.

A time is from host memory to host memory, with the nonce and the check. It needs NumPy and
cryptography, which verifies a sample of every output. Its wheel is a peer too, since the OpenSSL in
it has the 64-bit P-384 and AVX2 for ML-DSA. Intel's crypto_mb is another, if the loader finds it
and it takes this CPU. ML-DSA needs gpussl to find OpenSSL 3.5.
"""

import argparse
import asyncio
import contextlib
import ctypes
import multiprocessing
import os
import random
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.backends.openssl import backend
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from signing import ROOT, heading

CORES = len(os.sched_getaffinity(0))
Step = Callable[[], int]  # It signs, and returns how many times.


@dataclass(frozen=True)
class Case:
    title: str
    count: float  # Signatures in a call.
    curve: ec.EllipticCurve | None = None  # Otherwise it is ML-DSA-65.
    keys: int = 1

    @property
    def hash(self) -> Any:
        return hashes.SHA384() if isinstance(self.curve, ec.SECP384R1) else hashes.SHA256()

    @property
    def arguments(self) -> list[Any]:
        """What cryptography takes besides the input."""
        return [ec.ECDSA(utils.Prehashed(self.hash))] if self.curve else []

    def generate(self) -> Any:
        if self.curve:
            return ec.generate_private_key(self.curve)
        from cryptography.hazmat.primitives.asymmetric import mldsa

        return mldsa.MLDSA65PrivateKey.generate()

    def sign(self, keys: list[Any], inputs: Any) -> list[Any]:
        """Each key signs its part of the inputs."""
        if self.curve:
            return [keys[0].sign(inputs, digest=self.hash.name, encoding="raw")]
        if len(keys) == 1:
            return [keys[0].sign_messages(inputs)]

        async def all_at_once() -> list[Any]:
            parts = zip(keys, numpy.split(inputs, len(keys)), strict=True)
            return await asyncio.gather(*(key.sign_messages_async(part) for key, part in parts))

        return asyncio.run(all_at_once())

    def verify(self, private: Any, data: bytes, signature: bytes) -> None:
        if self.curve:
            half = len(signature) // 2
            r, s = int.from_bytes(signature[:half]), int.from_bytes(signature[half:])
            signature = utils.encode_dss_signature(r, s)
        private.public_key().verify(signature, data, *self.arguments)


CASES = {
    "p256": Case("P-256", 1e7, ec.SECP256R1()),
    "p384": Case("P-384", 1e7, ec.SECP384R1()),
    "mldsa65": Case("ML-DSA-65", 1e6),
    "mldsa65-keys": Case("ML-DSA-65, 1,000 keys", 1e6, keys=1000),
}


def with_cryptography(case: Case) -> Step | None:
    private, data, arguments = case.generate(), os.urandom(case.hash.digest_size), case.arguments
    return lambda: int(bool(private.sign(data, *arguments)))


def with_crypto_mb(case: Case) -> Step | None:
    """It signs eight digests at a time. It is given its nonces, and checks nothing."""
    # On some CPUs that lack these instructions, the library runs them all the same.
    if not case.curve or "avx512ifma" not in Path("/proc/cpuinfo").read_text():
        return None
    try:
        library = ctypes.CDLL("libcrypto_mb.so")
    except OSError:
        return None
    sign = getattr(library, f"mbx_nistp{case.curve.key_size}_ecdsa_sign_mb8")
    private, size = case.generate(), case.hash.digest_size
    scalar = private.private_numbers().private_value.to_bytes(size, "little")
    digest, nonce = os.urandom(size), os.urandom(size - 1) + b"\1"
    values = [
        [ctypes.create_string_buffer(each, size) for _ in range(8)]
        for each in (b"", b"", digest, nonce, scalar)
    ]
    lanes = [(ctypes.c_void_p * 8)(*map(ctypes.addressof, each)) for each in values]
    if sign(*lanes, None) != 0:
        return None
    case.verify(private, digest, values[0][7].raw + values[1][7].raw)
    return lambda: len(values[0]) * (sign(*lanes, None) == 0)


def repeat(peer: Callable[[Case], Step | None], name: str, seconds: float) -> float:
    if not (step := peer(CASES[name])):
        return 0
    done, start = 0, time.perf_counter()
    while (took := time.perf_counter() - start) < seconds:
        done += step()
    return done / took


def on_every_core(peer: Callable[[Case], Step | None], name: str, seconds: float) -> str:
    try:
        with ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) as pool:
            runs = [pool.submit(repeat, peer, name, seconds) for _ in range(CORES)]
            rate = sum(each.result() for each in runs)
    except (BrokenExecutor, InvalidSignature) as error:
        return f"failed with {type(error).__name__}"
    return f"{rate:.0f}" if rate else "none"


def peers_section(names: list[str], seconds: float) -> None:
    title = f"Signatures a second on the CPU alone, with {CORES} processes"
    heading(title, "Key", f"cryptography, with {backend.openssl_version_text()}", "crypto_mb")
    for name in (each for each in names if CASES[each].keys == 1):
        cells = [on_every_core(peer, name, seconds) for peer in (with_cryptography, with_crypto_mb)]
        print(f"| {CASES[name].title} | {' | '.join(cells)} |", flush=True)


def resident_mib(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


def measure(case: Case, engine: Any, scale: float, rounds: int) -> str:
    privates = [case.generate() for _ in range(case.keys)]
    form = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
    plain = serialization.NoEncryption()
    keys = [engine.load_key(each.private_bytes(*form, plain)) for each in privates]
    tenth = max(int(case.count * scale / 10 / case.keys), 1) * case.keys
    words = (10 * tenth, case.hash.digest_size // 8)
    inputs = numpy.random.default_rng(1).integers(1 << 63, size=words).view("u1")

    def timed(count: int) -> tuple[float, float, float]:
        """Returns the seconds, the busy cores, and the MiB that were taken besides the results."""
        before = float("nan")
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
            before = resident_mib("VmRSS")
        start, start_on_cpu = time.perf_counter(), time.process_time()
        parts = case.sign(keys, inputs[:count])
        seconds, on_cpu = time.perf_counter() - start, time.process_time() - start_on_cpu
        extra = resident_mib("VmHWM") - before - sum(part.nbytes for part in parts) / 2**20
        for i in (0, count - 1, *random.choices(range(count), k=20)):
            which, row = divmod(i, count // case.keys)
            case.verify(privates[which], bytes(inputs[i]), bytes(parts[which][row]))
        return seconds, on_cpu / seconds, max(extra, 0)

    timed(tenth)  # The kernels start.
    kind = keys[0].kind
    first = engine.stats()[kind]
    results = [timed(tenth) + timed(10 * tenth) for _ in range(rounds)]
    short, _, less, long, busy, more = map(median, zip(*results, strict=True))
    device, cpu = (engine.stats()[kind][where] - first[where] for where in ("device", "cpu"))
    return (
        f"{10 * tenth} | {10 * tenth / long:.0f} | {busy:.1f} | {device / (device + cpu):.1%} | "
        f"{long / short:.1f} | {less:.0f}, {more:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-seconds", type=float, default=0.3, help="or 0, for no peers")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    sys.path.insert(0, str(options.build.resolve() / "python"))
    import gpussl

    print(f"gpussl {gpussl.__version__}, {CORES} cores")
    # The peers' processes are forked, which is best done before this one has an engine.
    if options.peer_seconds:
        peers_section(options.keys, options.peer_seconds)
    heading(
        "ECDSA and ML-DSA from Python, with a NumPy array",
        *("Key", "In a call", "Per second", "Busy cores", "On the device"),
        *("Time against a tenth's", "MiB besides the results: a tenth, all"),
    )
    with gpussl.Engine() as engine:
        for case in (CASES[name] for name in options.keys):
            try:
                cells = measure(case, engine, options.scale, options.rounds)
            except gpussl.ArgumentError as error:
                cells = str(error)
            print(f"| {case.title} | {cells} |", flush=True)
        print(f"\nThe device: {engine.stats()['device_name'] or 'none'}.")


if __name__ == "__main__":
    main()
