"""Reads NVIDIA's machine code: what each instruction reads, writes and lets an observer see."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path


def names(text):
    return text.split()


# Their time does not depend on their operands.
ARITHMETIC = names("""BMSK BREV CS2R FLO HFMA2 IADD IADD3 IDP IMAD IMMA IMNMX ISETP LEA LOP3 MOV
P2R PLOP3 POPC PRMT R2P R2UR REDUX S2R S2UR SEL SGXT SHF VIADD VIADDMNMX VIMNMX VOTE VOTEU""")
# A division is made of these, and only a public number may be divided.
DIVISION = names("F2I I2F IABS MUFU")
LOADS = names("LD LDC LDCU LDG LDL LDS LDSM")
STORES = names("ST STG STL STS STSM")
# All that these read is seen.
CONTROL = names("""BAR BPT BRA BREAK BRX BRXU BSSY BSYNC CALL CCTL CGAERRBAR DEPBAR ENDCOLLECTIVE
ERRBAR EXIT FENCE MEMBAR NOP RET WARPGROUP WARPSYNC YIELD""")
ENDS = names("BPT BRA BRX BRXU CALL EXIT RET")  # Unless guarded, these do not go on to the next.
OTHERS = names("ATOMG B2R IGMMA RED REDG SHFL")
KNOWN = {*ARITHMETIC, *DIVISION, *LOADS, *STORES, *CONTROL, *OTHERS}

# A place is a register, one of its bits, a word of the stack, or this.
SECRET = "memory"
PREDICATES = [f"P{i}" for i in range(7)]
# The disassembler's notes, such as (*"SpillRefill"*), but for the one that lists a jump's targets.
REMARK = re.compile(r'\(\*"(?!BRANCH_TARGETS).*?"\*\)')
# Short of predicates, the compiler keeps one in a bit of a register that may have held anything.
TESTS_BITS = re.compile(r"\bLOP3\.LUT P\d, RZ, (R\d+), (0x\w+), RZ, 0xc0, !PT$")
CHANGES_BITS = re.compile(r"\bLOP3\.LUT (R\d+), \1, (0x\w+), RZ, (0xc0|0xfc), !PT$")
COPIES = re.compile(r"(@\S+ )?(LDL|STL|MOV)\b")


@dataclass
class Instruction:
    text: str
    guard: str = ""  # Such as P0 or !P0.
    moves: list = field(default_factory=list)  # Pairs of a place and those that it follows from.
    seen: list = field(default_factory=list)  # Places that choose a branch, an address or a lane.
    targets: list = field(default_factory=list)
    falls_through: bool = True


def places(operand, width=1):
    found = []
    for kind, number, wide in re.findall(r"(?<![\w.])(U?[RP])(\d+)(\.64)?", operand):
        count = 1 if "P" in kind else 2 if wide else width
        found += [f"{kind}{int(number) + i}" for i in range(count)]
    return found


def is_predicate(operand):
    return re.fullmatch(r"U?P[\dT]", operand) is not None


def width_of(modifiers):
    if {"M88", "MT88"} & {*modifiers}:  # A register for each matrix.
        return int(modifiers[-1]) if modifiers[-1].isdigit() else 1
    return 4 if "128" in modifiers else 2 if "64" in modifiers else 1


def decode_memory(instruction, name, modifiers, operands):
    address, data = operands if name in STORES else operands[::-1]
    instruction.seen = places(address)
    registers = places(data, width_of(modifiers))
    if name in ("LDL", "STL"):
        slot = re.fullmatch(r"\[R1(?:\+(0x\w+))?\]", address)
        if not slot or {"U8", "S8", "U16", "S16"} & {*modifiers}:
            raise ValueError(f"cannot follow the stack through {instruction.text}")
        slots = [f"stack{int(slot[1] or '0', 16) // 4 + i}" for i in range(width_of(modifiers))]
        if name == "LDL":
            instruction.moves = [(to, [each]) for to, each in zip(registers, slots, strict=True)]
        else:
            instruction.moves = [(to, registers[i : i + 1]) for i, to in enumerate(slots)]
    elif name in LOADS:
        # Constant memory has the kernel's arguments, and EL is the mark of LoadPublic.
        public = name in ("LDC", "LDCU") or "EL" in modifiers
        instruction.moves = [(to, [] if public else [SECRET]) for to in registers]


def decode_arithmetic(instruction, name, modifiers, operands):
    # The results come first: a register with the predicates on either side, or two predicates.
    if name in ("ISETP", "PLOP3"):
        count = 2
    elif name in ("VOTE", "VOTEU"):
        count = len(operands) - 1
    else:
        count = 1 + next((i for i, each in enumerate(operands) if not is_predicate(each)), 0)
        while count < len(operands) and is_predicate(operands[count]):
            count += 1
    results, sources = operands[:count], operands[count:]
    result_width, widths = 1, [1] * len(sources)
    if name == "IMAD" and {"WIDE", "HI"} & {*modifiers}:
        result_width, widths[2] = 2 if "WIDE" in modifiers else 1, 2
    elif name != "SHF" and {"64", "S64", "U64"} & {*modifiers}:
        result_width, widths = 2, [2] * len(sources)
    elif name == "CS2R":
        result_width = 1 if "32" in modifiers else 2
    elif name == "IMMA":
        result_width, widths[:3] = 4, {"16832": [4, 2, 4], "16816": [2, 1, 4]}[modifiers[0]]
    read = [place for pair in zip(sources, widths, strict=True) for place in places(*pair)]
    written = [place for operand in results for place in places(operand, result_width)]

    chosen = []
    if name in ("P2R", "R2P"):
        chosen = [p for i, p in enumerate(PREDICATES) if int(operands[-1], 16) >> i & 1]
    if name == "P2R":
        read += chosen
    elif name == "R2P":
        written = chosen
    elif name == "SHFL":
        instruction.seen = places(" ".join(sources[1:]))
    elif name == "IGMMA":
        # There is room for two descriptors. A left operand that is in registers has none.
        descriptors = places(next(each for each in sources if "gdesc" in each), 4)
        instruction.seen = descriptors if "gdesc" in sources[0] else descriptors[2:]
        written, read = places(results[0], int(modifiers[0].split("x")[1]) // 2), [SECRET]
    elif name == "B2R":
        # A whole block votes only on whether a result passed its check or was rejected, and on
        # which of several blocks came first. All are public.
        read = []
    elif name == "PRMT" and "F4E" in modifiers:  # The mark of Reveal.
        read = []
    elif name in DIVISION:
        instruction.seen = read
    elif name == "ATOMG":
        instruction.seen, read = places(sources[0]), [SECRET]
    instruction.moves = [(to, read) for to in written]


def decode(text):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
    instruction = Instruction(text, guard or "")
    name, *modifiers = opcode.split(".")
    name = name if name in KNOWN else name.removeprefix("U")  # The same, once for a whole warp.
    if name not in KNOWN:
        raise ValueError(f"the check does not know {text}")
    if name in CONTROL:
        instruction.seen = [] if "RED" in modifiers else places(rest)
        if name in ("BRA", "BRX", "BRXU", "CALL"):
            instruction.targets = re.findall(r"\.L_x_\d+|\$[\w$]+", rest)
            assert instruction.targets, text
        conditional = guard or (name == "BRA" and (instruction.seen or modifiers))
        conditional = conditional or (name == "EXIT" and rest)
        instruction.falls_through = bool(conditional) or name not in ENDS
    elif name in ("RED", "REDG"):
        instruction.seen = places(rest.split(",")[0])
    else:
        operands = [each.strip().replace(".reuse", "") for each in rest.split(",")]
        decoder = decode_memory if name in LOADS + STORES else decode_arithmetic
        decoder(instruction, name, modifiers, operands)
    return instruction


def follow_bit(instruction, bit):
    """Returns the moves of one bit of each word, and has a test of that bit read it alone."""
    text = instruction.text.replace(".reuse", "")
    if (test := TESTS_BITS.search(text)) and int(test[2], 16) == bit:
        instruction.moves = [(to, [f"{test[1]}&{bit}"]) for to, _ in instruction.moves]
    words = [(to, sources) for to, sources in instruction.moves if "P" not in to]
    change = CHANGES_BITS.search(text)
    if change and change[3] == "0xc0" and not int(change[2], 16) & bit:
        return [(f"{to}&{bit}", []) for to, _ in words]
    if change or COPIES.match(text):
        return [(f"{to}&{bit}", [f"{each}&{bit}" for each in sources]) for to, sources in words]
    return [(f"{to}&{bit}", sources) for to, sources in words]


def follow_bits(instructions):
    """Gives places of their own to the bits that some instruction clears one at a time."""
    changes = [CHANGES_BITS.search(each.text) for each in instructions]
    tests = [TESTS_BITS.search(each.text) for each in instructions]
    cleared = {int(each[2], 16) ^ 0xFFFFFFFF for each in changes if each and each[3] == "0xc0"}
    bits = {int(each[2], 16) for each in tests if each} & cleared & {1 << i for i in range(32)}
    for each in instructions:
        added = [move for bit in bits for move in follow_bit(each, bit)]
        each.moves = each.moves + added


def parse(listing):
    """Returns the instructions of one kernel, with their targets as indices."""
    routines, labels = {"": []}, {}
    routine = routines[""]
    for line in listing.splitlines():
        if label := re.fullmatch(r"(\S+):", line):
            if label[1].startswith("$"):
                routine = routines[label[1]] = []
            labels[label[1]] = len(routine)
        elif found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;", line):
            text = REMARK.sub("", found[1])
            routine.append(decode(" ".join(text.split())))

    instructions = []

    # Each call gets a copy of its subroutine, so that it returns to that call alone.
    def append_copy(name, back):
        start = len(instructions)
        instructions.extend(replace(each) for each in routines[name])
        for index, each in enumerate(instructions[start:], start):
            if "RET." in each.text:
                each.targets = [back]
            elif "CALL." in each.text and each.targets[0] in routines:
                each.targets = [append_copy(each.targets[0], index + 1)]
            else:
                each.targets = [start + labels[target] for target in each.targets]
        return start

    append_copy("", None)
    follow_bits(instructions)
    return instructions


def listings_in(binary):
    """Yields the generation, the name and the listing of each kernel in a program or an object."""
    with tempfile.TemporaryDirectory() as folder:
        extract = ["cuobjdump", "-xelf", "all", binary]
        subprocess.run(extract, cwd=folder, check=True, capture_output=True)
        for cubin in sorted(Path(folder).iterdir()):
            text = subprocess.check_output(["nvdisasm", "-c", cubin], text=True)
            for section in text.split("\t.section\t.text.")[1:]:
                yield cubin.suffixes[-2][1:], section.split(",")[0], section
