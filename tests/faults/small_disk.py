"""A file system that a test can really fill: a tmpfs in a mount namespace of its own, which needs no root."""

import contextlib
import errno
import itertools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_HOLD = 'mount -t tmpfs -o size=16m,nr_inodes=1000 small "$0" && cd "$0" && echo mounted && read -r _'
_AS_OWNER = [] if os.geteuid() == 0 else ["--user"]


class SmallDisk:
    """The mount ends with the process that holds it, and that with its input, so nothing can be left behind."""

    def __init__(self, mount_point):
        self.mount_point = mount_point
        mount_point.mkdir()
        unshare = ["unshare", "--mount", *(["--map-root-user"] if _AS_OWNER else [])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._holder = subprocess.Popen([*unshare, "sh", "-c", _HOLD, mount_point], text=True, **pipes)
        if (said := self._holder.stdout.readline()) != "mounted\n":
            self.close()
            pytest.skip(f"this machine allows no mount namespace: {said}")
        self.path = Path(f"/proc/{self._holder.pid}/cwd")
        """Leads to the disk from outside the namespace."""

    def close(self):
        self._holder.communicate()

    def python(self):
        """A Python that sees the disk at ``mount_point``."""
        enter = ["nsenter", f"--target={self._holder.pid}", "--mount", "--root", *_AS_OWNER, "--preserve-credentials"]
        program = self.mount_point.with_suffix(".python")
        program.write_text(f'#!/bin/sh\nexec {shlex.join([*enter, sys.executable])} "$@"\n')
        program.chmod(0o755)
        return str(program)

    def fill(self, what="bytes", leave=0):
        """Use up all its ``bytes`` or ``inodes``, but for ``leave`` blocks or inodes."""
        ballast = self.path / "ballast"
        ballast.mkdir(exist_ok=True)
        with _until_full():
            if what == "inodes":
                for number in itertools.count():
                    (ballast / str(number)).touch()
            with open(ballast / "bytes", "ab", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
        if what == "inodes":
            for number in range(leave):
                (ballast / str(number)).unlink()
        else:
            os.truncate(ballast / "bytes", (ballast / "bytes").stat().st_size - leave * os.statvfs(ballast).f_bsize)

    def free(self):
        shutil.rmtree(self.path / "ballast")


@contextlib.contextmanager
def _until_full():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
