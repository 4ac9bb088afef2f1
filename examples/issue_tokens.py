#!/usr/bin/env python3
"""Issues an RS256 JSON Web Token for each line of claims, which PyJWT and its kin verify:

    echo '{"sub": "alice"}' | issue_tokens.py key.pem > tokens

The GPU signs faster than one Python process can make tokens. So a helper process on each core does
the JSON, the hashing and the base64, and the first process has the engine and signs for them all.
"""

import argparse
import base64
import hashlib
import json
import multiprocessing
import os
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue

import gpussl

BATCH_BYTES = 256 << 10  # Of claims, which makes some thousands of tokens.


def encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def prepare(lines: bytes, first_line: int, lifetime: int) -> list[bytes]:
    """Returns the tokens without their signatures."""
    header = encode(b'{"alg":"RS256","typ":"JWT"}') + b"."
    now = int(time.time())
    times = {"iat": now, "exp": now + lifetime}
    to_json = json.JSONEncoder(separators=(",", ":")).encode
    unsigned = []
    for number, line in enumerate(lines.splitlines(), first_line):
        try:
            if line.strip():
                unsigned.append(header + encode(to_json(times | json.loads(line)).encode()))
        except (ValueError, TypeError):
            raise ValueError(f"line {number} is not a JSON object") from None
    return unsigned


def serve(signer: Connection, lifetime: int) -> None:
    """A helper answers claims with their digests, and then the signatures with whole tokens."""
    while True:
        try:
            lines, first_line = signer.recv()
            unsigned = prepare(lines, first_line, lifetime)
        except EOFError:
            return
        except ValueError as error:
            signer.send(error)
            continue
        signer.send(b"".join([hashlib.sha256(each).digest() for each in unsigned]))
        signatures = signer.recv_bytes()
        size = len(signatures) // max(len(unsigned), 1)
        ends = [encode(signatures[i * size : (i + 1) * size]) for i in range(len(unsigned))]
        signer.send_bytes(
            b"".join([b"%s.%s\n" % pair for pair in zip(unsigned, ends, strict=True)])
        )


def issue_all(key_file: str, lifetime: int) -> None:
    processes = multiprocessing.get_context("spawn")  # An engine does not survive fork.
    idle: SimpleQueue[Connection] = SimpleQueue()
    cores = len(os.sched_getaffinity(0))
    for _ in range(cores):
        ours, theirs = processes.Pipe()
        processes.Process(target=serve, args=(theirs, lifetime), daemon=True).start()
        theirs.close()
        idle.put(ours)

    with gpussl.Engine() as engine, ThreadPoolExecutor(cores) as threads:
        key = engine.load_key(key_file)

        def issue(lines: bytes, first_line: int) -> bytes:
            helper = idle.get()
            try:
                helper.send((lines, first_line))
                if isinstance(digests := helper.recv(), ValueError):
                    raise digests
                helper.send_bytes(key.sign(digests, padding="pkcs1", digest="sha256"))
                return helper.recv_bytes()
            finally:
                idle.put(helper)

        batches: deque[Future[bytes]] = deque()
        line_number = 1
        while lines := sys.stdin.buffer.read(BATCH_BYTES) + sys.stdin.buffer.readline():
            batches.append(threads.submit(issue, lines, line_number))
            line_number += lines.count(b"\n")
            if len(batches) == 3 * cores:
                sys.stdout.buffer.write(batches.popleft().result())
        while batches:
            sys.stdout.buffer.write(batches.popleft().result())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("key", help="an RSA private key: PEM, DER, PKCS#12 or a reference")
    parser.add_argument("--lifetime", type=int, default=3600, help="seconds until a token expires")
    options = parser.parse_args()
    try:
        issue_all(options.key, options.lifetime)
    except (gpussl.Error, ValueError) as error:
        sys.exit(f"issue_tokens.py: {error}")
