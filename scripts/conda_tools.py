"""Install from conda-forge, into .tools, what the tests need and Debian lacks."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

TOOLS = Path(__file__).absolute().parents[1] / ".tools"
ENVIRONMENTS = {
    "python3.6": ["python 3.6.* *_cpython"],  # for the agent
    "s3": ["minio-server", "rclone", "s5cmd", "awscli 2.*"],
    "seaweedfs": ["seaweedfs >=4.18,<5"],  # an S3 server that has only ETags, and ignores PartNumber
    "tcsh": ["tcsh"],  # for a profile that starts it
    "deploy": ["postgresql 18.*", "docker-compose", "actionlint"],
}
ON_REQUEST = {"redis": ["redis-server"], "apptainer": ["apptainer"]}  # named on the command line


async def install(prefix: Path, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    for name, packages in (ENVIRONMENTS | {name: ON_REQUEST[name] for name in sys.argv[1:]}).items():
        stamp = TOOLS / name / "stamp"
        if not stamp.exists() or stamp.read_text() != str(packages):
            print(f"Installing {', '.join(packages)} from conda-forge into .tools/{name}", flush=True)
            asyncio.run(install(stamp.parent, packages))
            stamp.write_text(str(packages))
    os._exit(0)  # just after an install, rattler's threads can crash the interpreter as it shuts down
