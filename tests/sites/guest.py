"""A cluster in a qemu guest, with real cgroups and the kernel's NFS. ``guest_init.sh`` sets it up from the inside."""

import contextlib
import io
import json
import shlex
import socket
import tarfile
import textwrap
from pathlib import Path, PurePosixPath

import asyncssh
import pytest
from anyio.from_thread import start_blocking_portal

from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, SandboxError, Service, free_port, program, run, wait_until
from tests.support import driver, trees
from tests.support.driver import complete
from tests.support.site import Site
from tests.support.training_run import TrainingRun

HERE = Path(__file__).parent
DEBIAN = HERE.parents[1] / ".tools/guest-bookworm"
NODES = {"compute": 2201, "cluster": 2202, "other_login": 2203}
"""The port of each node's sshd. A login node's name is also the id of its Airflow connection."""

_KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests net.ifnames=0 root=/dev/vda rw fsck.mode=skip "
    'init=/bin/sh -- -c "tar -oxf /dev/vdb -C /opt && exec bash /opt/guest_init.sh"'
)


class Guest(Service):
    """Its disk forgets every change, and its only network is a forward from loopback to each sshd."""

    def __init__(self, folder):
        super().__init__(folder)
        self.ports = {node: free_port() for node in NODES}
        self._shells, self._hosts = {}, {}

    def connection(self, node):
        keys = {"key_file": str(self.folder / "user_key"), "host_key": (self.folder / "host_key.pub").read_text()}
        return {"conn_type": "ssh", "host": LOOPBACK, "port": self.ports[node], "login": "ada", "extra": keys}

    def host(self, node):
        """The agent on a login node. All tests share it, since it takes seconds to start."""
        if node not in self._hosts:
            self._hosts[node] = self._enter(ClusterHook(node).host())
        return self._hosts[node]

    def shell(self, node, command, stdin=b""):
        how = {"input": stdin} if stdin else {"stdin": asyncssh.DEVNULL}
        done = complete(self.portal, self._shells[node].run(command, encoding=None, timeout=120, **how))
        assert done.returncode == 0, f"{command} failed on {node}: {done.stderr.decode()}"
        return done.stdout.decode()

    def _start(self):
        if not (DEBIAN / "stamp").exists():
            raise SandboxError(f"{DEBIAN} is not installed; `make test-sites` installs it")
        forwards = ",".join(f"hostfwd=tcp:{LOOPBACK}:{self.ports[node]}-:{port}" for node, port in NODES.items())
        argv = [
            *(program("qemu-system-x86_64"), "-accel", "tcg", "-m", "1536", "-no-reboot"),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-kernel", DEBIAN / "kernel", "-initrd", DEBIAN / "initrd", "-append", _KERNEL_ARGUMENTS),
            *("-drive", f"file={DEBIAN}/disk,format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={self._pack_setup()},format=raw,if=virtio"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,{forwards}", "-device", "virtio-net-pci,netdev=net"),
        ]
        qemu = Daemon(argv, self.folder / "guest.log", lambda: True, {"TMPDIR": str(self.folder)})
        self._launch("qemu", qemu)
        self.portal = self._stack.enter_context(start_blocking_portal())

        def wait_for(what, condition):
            wait_until(lambda: qemu.check() or condition(), f"{what}; see {qemu.log}", seconds=500, every=2)

        wait_for("the guest to boot", lambda: all(map(_greets, self.ports.values())))
        for node, port in self.ports.items():
            self._shells[node] = self._enter(self._log_in(port))
        wait_for("Slurm in the guest", lambda: self.shell("cluster", "sinfo -ho %T || true") == "idle\n")

    def _enter(self, manager):
        return self._stack.enter_context(self.portal.wrap_async_context_manager(manager))

    def _pack_setup(self):
        """The guest's second disk is a tar file."""
        path = self.folder / "setup.tar"
        for key in ("host_key", "user_key"):
            run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / key])
        with tarfile.open(path, "w") as archive:
            for file in (HERE / "guest_init.sh", *HERE.glob("*.conf"), *self.folder.glob("*_key*")):
                archive.add(file, file.name)
        return path

    @contextlib.asynccontextmanager
    async def _log_in(self, port):
        keys = {"client_keys": [self.folder / "user_key"], "known_hosts": ([str(self.folder / "host_key.pub")], [], [])}
        async with asyncssh.connect(LOOPBACK, port, username="ada", config=None, agent_path=None, **keys) as connection:
            yield connection


def _greets(port):
    """qemu accepts a connection whether or not the guest listens."""
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=3) as probe:
        return probe.recv(4) == b"SSH-"
    return False


class GuestSite(Site):
    """A folder on NFS. The engine reaches it by a login node, and the test reads and writes it on the compute node."""

    def __init__(self, guest, work, monkeypatch):
        contextlib.ExitStack.__init__(self)
        self.guest, self.portal, self.work = guest, guest.portal, PurePosixPath(work)
        for node in ("cluster", "other_login"):
            monkeypatch.setenv(f"AIRFLOW_CONN_{node.upper()}", json.dumps(guest.connection(node)))
        guest.shell("compute", f"mkdir -p {self.work}/out")
        self.callback(self.shell, "scancel --me")
        monkeypatch.setattr(driver, "POLL", 1.5)  # polls and jobs share the guest's one processor

    def host(self, conn_id="cluster"):
        return self.guest.host(conn_id)

    def reach(self):
        return Clients(self.host(), lambda conn_id: pytest.fail("the guest has no S3"))

    def shell(self, command, node="compute", stdin=b""):
        return self.guest.shell(node, f"cd {self.work} && {{ {command}\n}}", stdin)

    def write(self, name, text):
        path = self.work / name
        self.shell(f"mkdir -p {path.parent} && cat >{path}", stdin=textwrap.dedent(text).encode())
        return str(path)

    def read(self, name):
        """Read at the server, past every cache."""
        return self.shell(f"cat {self.on_server(name)} 2>/dev/null || true")

    def names(self, pattern):
        """What a glob matches at the server."""
        found = self.shell(f"cd {self.on_server('')} && shopt -s nullglob dotglob && printf '%s\\n' {pattern}")
        return sorted(found.split())

    def on_server(self, name):
        return shlex.quote(f"/srv/export/{self.work.relative_to('/nfs') / name}")


class GuestRun(TrainingRun):
    def __init__(self, site, drafts):
        self.site, self.root, self._drafts = site, site.work / "run", drafts
        self.reach, self._callers = site.reach(), 0
        site.shell("mkdir run")

    def save(self, layout, *steps, **how):
        drafts, packed = self._drafts.mktemp("saves"), io.BytesIO()
        trees.save(drafts, layout, *steps, **how)
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in drafts.iterdir():
                archive.add(path, path.name)
        self.site.shell("tar -x -C run", stdin=packed.getvalue())

    def names(self):
        return {name.removeprefix("run/") for name in self.site.names("run/*")} - {".ckpt"}
