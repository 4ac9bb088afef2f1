"""No branch, address or lane in the compiled kernels follows from a secret."""

import os
from pathlib import Path

from sass import listings_in, parse
from taint import leaks_in

BUILD = Path(__file__).resolve().parents[3] / "build"
MODULE = Path(os.environ.get("MODULE", BUILD / "gpussl.so")).resolve()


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


def test_a_bit_of_a_register_is_secret_until_it_is_cleared():
    def leaks(*steps):
        test = ["LOP3.LUT P1, RZ, R2, 0x400, RZ, 0xc0, !PT", "@P1 EXIT", "EXIT"]
        texts = ["LDG.E R2, [R4.64]", "ISETP.NE.AND P2, PT, R2, RZ, PT", *steps, *test]
        return bool(leaks_in(parse("\n".join(f"/*0000*/ {text} ;" for text in texts))))

    clear = "LOP3.LUT R2, R2, 0xfffffbff, RZ, 0xc0, !PT"
    assert not leaks(clear, "@P0 LOP3.LUT R2, R2, 0x400, RZ, 0xfc, !PT")
    assert not leaks(clear, "STL [R1], R2", "LDG.E R2, [R4.64]", "LDL R2, [R1]")
    assert leaks("STL [R1], R2", clear, "LDL R2, [R1]")
    assert leaks(clear, "@P2 LOP3.LUT R2, R2, 0x400, RZ, 0xfc, !PT")
    assert leaks(clear, "LDG.E R2, [R4.64]")
    assert leaks(clear, "SHF.L.U32 R2, R2, 0x1, RZ")
    assert leaks("@P0 " + clear)
    assert leaks(clear.replace("bff", "dff"))
