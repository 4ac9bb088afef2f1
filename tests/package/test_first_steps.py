"""The manual's first page, command by command, with the emulator for a GPU."""

import re

from host import STOCK
from machine import EMULATOR, ENABLE
from support import ROOT

# This machine has no network and no compilers, and the test hands it the package.
DONE_ALREADY = ("sudo apt install", ".packaging/build.sh")


def commands_of(page):
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page, re.DOTALL):
        for line in block.splitlines():
            if kind == "sh" or line.startswith("$ "):
                yield line.removeprefix("$ ")


def test_the_first_page_leads_to_an_nginx_that_offloads(machine, packages):
    machine.drop_in("gpussl", EMULATOR)
    machine.boot()
    load, counts = "", []
    for command in commands_of((ROOT / "docs/start.md").read_text()):
        script = command.replace("sudo ", "")
        if command.endswith(".deb"):
            machine.dpkg_install(packages["gpussl"])
        elif command.startswith("handshakes()"):
            # Two clients are enough. They end after a second, but not in the middle of a handshake.
            load = (
                script.replace("48", "2")
                .replace('timeout "$1" ', "")
                .replace("-time 99", "-time 1")
            )
        elif command.startswith("handshakes "):
            counts.append(int(machine.run(f"export {STOCK}; {load}; handshakes")))
        elif command.endswith("--watch"):
            assert "nginx" in machine.run(script.removesuffix("--watch"))
        elif command == "sudo gpussl enable":
            assert machine.run(script) in (ROOT / "docs/start.md").read_text()
            machine.run(ENABLE)
        elif not command.startswith(DONE_ALREADY):
            machine.run(script)
    assert len(counts) == 3 and min(counts) > 0
    assert machine.operations() >= counts[1] + counts[2]
