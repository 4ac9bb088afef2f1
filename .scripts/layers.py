"""Checks that each folder includes only what lies under it, and that includes form no circle."""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

# From the top down. Folders of one layer do not include each other.
LAYERS = [
    ["benchmarks"],
    ["tests", "examples"],
    ["provider"],
    ["batching/commands", "batching/python"],
    ["batching/fleet", "batching/pkcs11"],
    ["batching/payloads"],
    ["batching/calls"],
    ["batching/include"],
    ["batching/keys"],
    ["batching/schemes"],
    ["batching/common"],
    ["cuda/gpu", "cuda/emulator"],
    ["cuda/device"],
    ["cuda/rsa", "cuda/ec", "cuda/mldsa", "cuda/bulk"],
    ["cuda/simt"],
    ["cuda/base"],
]
# Each scheme's folder builds on what they share, and only these files list them all.
TABLES = {
    Path("batching/schemes/table.cc"),
    Path("provider/algorithms.cc"),
    Path("provider/provider.cc"),
    Path("provider/signer_table.cc"),
}


def place_of(path: Path) -> tuple[int, str]:
    for depth, layer in enumerate(LAYERS):
        for folder in layer:
            if path.is_relative_to(folder):
                return depth, folder
    sys.exit(f"{path} is in no layer")


def problems_in(files: list[Path]) -> list[str]:
    problems = []
    uses: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        depth, folder = place_of(file)
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            included = Path(name) if Path(name).exists() else Path("batching/include", name)
            its_depth, its_folder = place_of(included)
            if its_folder != folder and its_depth <= depth:
                problems.append(f"{file} includes {name}, which is not under {folder}")
            is_past_client = its_folder == "batching/calls" and included.parent.name != "client"
            if folder in ("batching/payloads", "batching/pkcs11") and is_past_client:
                problems.append(f"{file} includes {name}, and may know only the client of calls")
            if included.parent != file.parent and file not in TABLES:
                uses[file.parent].add(included.parent)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        circle = ", ".join(map(str, reversed(error.args[1])))
        problems.append(f"each of these folders includes the next: {circle}")
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(problems_in([Path(name) for name in sys.argv[1:]])) or None)
