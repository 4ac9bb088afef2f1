"""No branch, address or lane in the compiled kernels follows from a secret."""

import os
from pathlib import Path

from sass import listings_in, parse
from taint import leaks_in

BUILD = Path(__file__).resolve().parents[3] / "build"
MODULE = Path(os.environ.get("MODULE", BUILD / "gpussl.so"))


def test_the_providers_kernels_are_clean():
    # CUB's kernels see only lengths.
    kernels = [each for each in listings_in(MODULE) if "_ZN3cub" not in each[1]]
    assert len(kernels) >= 27
    leaks = {(generation, name): leaks_in(parse(text))[:3] for generation, name, text in kernels}
    assert {kernel: found for kernel, found in leaks.items() if found} == {}


def test_planted_leaks_are_found():
    kernels = list(listings_in(BUILD / "tests/cuda/libplanted_leaks.a"))
    assert len(kernels) >= 8
    for generation, name, text in kernels:
        assert bool(leaks_in(parse(text))) == name.startswith("Leak"), (generation, name)


def test_the_disassemblers_notes_are_not_operands():
    line = "  /*0010*/  STL [R1+0x4], R2 {};"
    assert parse(line.format('(*"SpillRefill"*)')) == parse(line.format(""))
