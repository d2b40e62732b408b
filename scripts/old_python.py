"""Install Python 3.6 from conda-forge into a folder, for the tests of the remote helper."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], ["python 3.6.* *_cpython"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    if not (folder / "bin/python3.6").exists():
        print(f"Installing Python 3.6 from conda-forge into {sys.argv[1]}", flush=True)
        asyncio.run(install(folder))
