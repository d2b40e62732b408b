"""A sandbox whose jobs have Apptainer and an image. Its user is an ordinary one, also when root runs the tests."""

import os
import re
import tempfile
from pathlib import Path

from ckpt_provider._sandbox.daemons import SandboxError, Service, run
from ckpt_provider._sandbox.slurm import SlurmSandbox
from tests.sites.guest import DEBIAN
from tests.support.site import Site

INSTALLED = DEBIAN.parent / "apptainer"
IS_ROOT = os.geteuid() == 0


class ApptainerBed(Service):
    """Give it a folder in /var/tmp. Containers do not see that, so a path that nobody binds is missing in them."""

    def _start(self):
        self.folder.chmod(0o755)
        self.prefix = self._readable(INSTALLED)
        self.image = self._readable(DEBIAN) / "root"
        self.conf = self.folder / "apptainer.conf"
        usual = (INSTALLED / "etc/apptainer/apptainer.conf").read_text()
        self.conf.write_text(usual.replace("mount tmp = yes", "mount tmp = no\nbind path = /tmp"))
        self.slurm = self._stack.enter_context(SlurmSandbox(self.folder / "slurm", accounting=False))
        munge = re.search(r"AuthInfo=socket=(.*)", self.slurm.conf.read_text())
        Path(munge[1]).parent.chmod(0o755)

    def _readable(self, installed):
        """The folder, or a copy of it if the project lies where only root may look."""
        if not (installed / "stamp").exists():
            raise SandboxError(f"{installed} is not installed; `make test-sites` installs it")
        if not IS_ROOT or all(folder.stat().st_mode & 1 for folder in installed.resolve().parents):
            return installed
        run(["cp", "--archive", f"{installed}/.", self.folder / installed.name])
        return self.folder / installed.name


class ApptainerSite(Site):
    def __init__(self, bed, sshd, monkeypatch):
        self.image, self._folder = str(bed.image), Path(tempfile.mkdtemp(dir=bed.folder))
        self.home, self._python = self._folder / "home", self._folder / "python"
        super().__init__(bed.slurm, sshd, self._folder, monkeypatch)
        self.home.mkdir()
        self.setup += (
            f" PATH={self.bin}:/usr/bin:/bin:{bed.prefix}/bin APPTAINER_CONFIG_FILE={bed.conf} HOME={self.home}"
            f" APPTAINER_HOME={self.home} APPTAINER_CONFIGDIR={self.home}/.apptainer; cd"
        )
        become = "setpriv --reuid=nobody --regid=nogroup --clear-groups" if IS_ROOT else ""
        self._python.write_text(f'#!/bin/sh\nexec {become} python3 "$@"\n')
        self._python.chmod(0o755)
        self.connect()
        self.hand_over()
        self.callback(self._cancel_the_users_jobs)

    def connection(self, **extra):
        return super().connection(python=str(self._python), **extra)

    def hand_over(self):
        """Give the user what the test has written."""
        if IS_ROOT:
            run(["chown", "--recursive", "nobody:nogroup", self._folder])

    def _cancel_the_users_jobs(self):
        if jobs := self.queue():
            self.slurm.run("scancel", *jobs)
