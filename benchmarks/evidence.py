#!/usr/bin/env python3
"""Runs the benchmarks, saves their tables as JSON, and draws the plots. It needs matplotlib.

A run replaces the saved tables that it measures again, and keeps the others.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from plots import Rows, draw

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
COMMANDS = {
    "rsa": [str(BUILD / "benchmarks/rsa_benchmark")],
    "bulk": [str(BUILD / "benchmarks/bulk_benchmark")],
    "memory": [str(BUILD / "benchmarks/gpu_memory")],
    "tls": [sys.executable, str(HERE / "tls/run.py")],
    "breakdown": [str(BUILD / "benchmarks/tls_breakdown")],
    "signing": [sys.executable, str(HERE / "signing.py")],
    "schemes": [sys.executable, str(HERE / "signing_schemes.py")],
    "estimate": [sys.executable, str(HERE / "tls/estimate.py")],
    "held": [sys.executable, str(HERE / "tls/held.py")],
    "lifecycle": [sys.executable, str(HERE / "key_lifecycle.py")],
    "untouched": [sys.executable, str(HERE / "tls/untouched.py")],
    "pkcs11": [str(BUILD / "benchmarks/pkcs11_benchmark")],
    "mpi": [sys.executable, str(HERE / "mpi.py")],
}
INTEL = BUILD / "tools/intel"


@dataclass
class Table:
    title: str
    command: str
    host: str
    rows: Rows


def tables_in(text: str, command: str) -> list[Table]:
    """Finds each Markdown table, with the line before it for a title."""
    tables = []
    for title, body in re.findall(r"([^\n]+)\n\n((?:\|[^\n]*\n)+)", text):
        names, _, *lines = (
            [cell.strip() for cell in line[1:-1].split("|")] for line in body.splitlines()
        )
        rows = [dict(zip(names, line, strict=False)) for line in lines]
        tables.append(Table(title, command, text.splitlines()[0], rows))
    return tables


def install_crypto_mb() -> None:
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--prefix", str(INTEL)]
    pip += ["--constraint", str(HERE.parent / ".scripts/versions.txt")]
    subprocess.run([*pip, "ipp-crypto", "intel-cmplr-lib-rt"], check=True)


def run(command: list[str]) -> str:
    """Returns what a benchmark prints, and shows it meanwhile."""
    libraries = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(INTEL / "lib")])
    variables = os.environ | {"LD_LIBRARY_PATH": ":".join(libraries)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        assert process.stdout is not None
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=BUILD / "evidence")
    parser.add_argument(
        "--crypto-mb", action="store_true", help="first fetch Intel's library into build/tools"
    )
    parser.add_argument(
        "runs",
        nargs="*",
        default=list(COMMANDS),
        help=f"{', '.join(COMMANDS)}, each with any options of its own, as in"
        ' "rsa --scale 0.5 sizes"; or draw, to use only what was saved',
    )
    options = parser.parse_args()
    runs = [each.split() for each in options.runs if each != "draw"]
    for name, *_ in runs:
        if name not in COMMANDS:
            parser.error(f"there is no benchmark {name}")
    if options.crypto_mb:
        install_crypto_mb()

    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / "tables.json"
    saved = json.loads(file.read_text()) if file.exists() else []
    tables = {each["title"]: Table(**each) for each in saved}
    for words in runs:
        text = run(COMMANDS[words[0]] + words[1:])
        tables |= {table.title: table for table in tables_in(text, " ".join(words))}
        file.write_text(json.dumps([asdict(table) for table in tables.values()], indent=1))
    for table in tables.values():
        draw(table.title, table.rows, table.host, options.out)
    print(f"\nThe results and plots are in {options.out}")


if __name__ == "__main__":
    main()
