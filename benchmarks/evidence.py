#!/usr/bin/env python3
"""Runs the benchmarks, saves their tables as JSON, and draws the plots. It needs matplotlib."""

import argparse
import importlib
import json
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass
class Table:
    title: str
    rows: list[dict[str, str]]


@dataclass(frozen=True)
class Plot:
    """Lines from one table. Without `x`, the numbered columns are the x axis."""

    name: str
    table: str  # The start of its title.
    lines: tuple[str, ...]  # The columns that name a line.
    x_label: str
    x: str = ""
    ys: tuple[str, ...] = ()
    y_label: str = ""


RSA = "Rate and latency against the signatures"
BULK = "Rate and latency against the messages"
MESSAGES = "Messages of 16 KiB in a payload"
PLOTS = [
    Plot(
        "rsa-rate",
        RSA,
        ("Bits",),
        "Signatures in a payload",
        "Batch",
        ("Per second",),
        "Per second",
    ),
    Plot("rsa-latency", RSA, ("Bits",), "Signatures in a payload", "Batch", ("ms",), "ms"),
    Plot(
        "bulk-rate",
        BULK,
        ("Operation",),
        MESSAGES,
        "Messages",
        ("Pinned GB/s", "On the device GB/s"),
        "GB/s",
    ),
    Plot(
        "bulk-latency",
        BULK,
        ("Operation",),
        MESSAGES,
        "Messages",
        ("Pinned ms", "OpenSSL, 1 core, ms"),
        "ms",
    ),
    Plot(
        "handshakes",
        "Handshakes a second against connections",
        ("Server", "Provider"),
        "Connections",
        y_label="Handshakes a second",
    ),
]


def tables_in(text: str) -> list[Table]:
    """Finds each Markdown table, with the line before it for a title."""
    tables = []
    for title, body in re.findall(r"([^\n]+)\n\n((?:\|[^\n]*\n)+)", text):
        names, _, *rows = (
            [cell.strip() for cell in line[1:-1].split("|")] for line in body.splitlines()
        )
        tables.append(Table(title, [dict(zip(names, row, strict=False)) for row in rows]))
    return tables


def run(command: list[str]) -> str:
    """Returns what a benchmark prints, and shows it meanwhile."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed")
    return "".join(lines)


def lines_of(plot: Plot, table: Table) -> dict[str, list[tuple[float, float]]]:
    lines: dict[str, list[tuple[float, float]]] = {}
    for row in table.rows:
        name = ", ".join(row[column] for column in plot.lines)
        if not plot.x:
            lines[name] = [(float(x), float(y)) for x, y in row.items() if x.isdigit()]
        for y in plot.ys:
            label = name if len(plot.ys) == 1 else f"{name}: {y}"
            lines.setdefault(label, []).append((float(row[plot.x]), float(row[y])))
    return lines


def draw(plot: Plot, table: Table, host: str, folder: Path) -> None:
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=(7, 4.5))
    axes = figure.subplots()
    for label, points in lines_of(plot, table).items():
        axes.loglog(*zip(*points, strict=True), marker="o", label=label)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    axes.set_title(f"{table.title}\n{host}", fontsize=8)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    figure.savefig(folder / f"{plot.name}.svg", bbox_inches="tight", metadata={"Date": None})


def main() -> None:
    build = HERE.parent / "build"
    commands = {
        "rsa": [str(build / "benchmarks/rsa_benchmark")],
        "bulk": [str(build / "benchmarks/bulk_benchmark")],
        "tls": [sys.executable, str(HERE / "tls/run.py")],
        "mpi": [sys.executable, str(HERE / "mpi.py")],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=build / "evidence")
    parser.add_argument(
        "runs",
        nargs="*",
        default=list(commands),
        help='rsa, bulk, tls or mpi, with any options of its own, as in "rsa --scale 0.5 sizes";'
        " or draw, to use only what was saved",
    )
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name, *arguments in (each.split() for each in options.runs if each != "draw"):
        if name not in commands:
            parser.error(f"there is no benchmark {name}")
        text = run(commands[name] + arguments)
        tables = [asdict(table) for table in tables_in(text)]
        result = {
            "arguments": arguments,
            "host": text.splitlines()[0],
            "tables": tables,
            "text": text,
        }
        (options.out / f"{name}.json").write_text(json.dumps(result, indent=1))

    for file in options.out.glob("*.json"):
        saved = json.loads(file.read_text())
        for table in (Table(**each) for each in saved["tables"]):
            for plot in PLOTS:
                if table.title.startswith(plot.table):
                    draw(plot, table, saved["host"], options.out)
    print(f"\nThe results and plots are in {options.out}")


if __name__ == "__main__":
    main()
