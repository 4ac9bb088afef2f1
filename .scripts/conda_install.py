"""conda_install.py FOLDER SPEC... puts conda-forge's packages, and what they need, in a folder."""

import asyncio
import sys

import rattler


async def install(folder: str, specs: list[str]) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
