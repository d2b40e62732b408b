"""munge, MariaDB, slurmdbd, slurmctld and slurmd in a folder."""

import contextlib
import getpass
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from ckpt_provider._sandbox import slurm_conf
from ckpt_provider._sandbox.daemons import (
    LOOPBACK,
    Daemon,
    SandboxError,
    Service,
    free_port,
    kill,
    listening,
    program,
    run,
    wait_until,
)

# Slurm cannot be told which address to bind: it takes every interface, or whatever the host name
# resolves to. nss_wrapper makes that name "localhost" for the daemons alone.
_AS_LOCALHOST = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}


class SlurmSandbox(Service):
    """
    A cluster on this machine. A job in the partition ``urgent`` preempts those in the others.

    :param folder: Where its configuration, state and logs go.
    :param name: The cluster's name.
    :param accounting: Whether it has MariaDB and slurmdbd, and so ``sacct``.
    :param beside: A running sandbox whose munge and accounting it shares, so ``-M`` reaches it from there.
    :param settings: Lines of ``slurm.conf`` to add or replace.
    :param nodes: How many nodes it has, named from ``n1`` on. With several, it also has the partition ``grace``, whose
        jobs get a ``GraceTime`` when they are preempted.
    """

    def __init__(
        self,
        folder: Path,
        *,
        name: str = "sandbox",
        accounting: bool = True,
        beside: "SlurmSandbox | None" = None,
        settings: Mapping[str, object] | None = None,
        nodes: int = 1,
    ) -> None:
        super().__init__(folder)
        self.name, self.nodes = name, [f"n{number + 1}" for number in range(nodes)]
        self.conf = self.folder / "slurm.conf"
        self.env = {"SLURM_CONF": str(self.conf), "PATH": os.environ.get("PATH", os.defpath)}
        self._beside, self._settings = beside, settings or {}
        self._dbd_port: int | None = beside._dbd_port if beside else free_port() if accounting else None
        self._munge = Path()

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.run("sinfo", "--version"))))

    def run(self, command: str, *arguments: str) -> str:
        """Run one of Slurm's commands against this cluster."""
        return run([program(command), *arguments], self.env)

    def cancel_all(self) -> None:
        self.run("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.run("squeue", "--noheader"), "the queue to empty", seconds=60)

    def fail_node(self, node: str) -> None:
        """Set a node down, as the controller does with one that stops answering. Its jobs end as NODE_FAIL."""
        for state in ("DRAIN", "DOWN"):  # without the first, its slurmd would bring it back at once
            self.run("scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=sandbox")

    def restore_nodes(self) -> None:
        for node in set(self.nodes) - self._nodes_that_are_up():
            self._ask("scontrol", "update", f"NodeName={node}", "State=RESUME")
        wait_until(lambda: self._nodes_that_are_up() == set(self.nodes), "the nodes to return")

    def _start(self) -> None:
        for part in ("state", "spool"):
            (self.folder / part).mkdir(parents=True)
        # A socket's path holds about 100 bytes, which the folder may already exceed.
        sockets = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="ckpt-", dir="/tmp")))
        self._munge = self._beside._munge if self._beside else sockets / "munge"
        self.conf.write_text(
            slurm_conf.slurm_conf(self.name, self.folder, self._munge, self._dbd_port, self._settings, self.nodes)
        )
        (self.folder / "cgroup.conf").write_text(slurm_conf.cgroup_conf(self.version))
        (self.folder / "gres.conf").write_text(slurm_conf.gres_conf(self.folder))
        for gpu in range(slurm_conf.GPUS):
            (self.folder / f"gpu{gpu}").touch()
        if not self._beside:
            self._start_munge()
            if self._dbd_port:
                self._start_accounting(sockets, self._dbd_port)
        if self._dbd_port:
            where = f"cluster={self.name}"
            self.run("sacctmgr", "-i", "add", "cluster", self.name)
            self.run("sacctmgr", "-i", "add", "account", "science", where)
            self.run("sacctmgr", "-i", "add", "user", getpass.getuser(), "account=science", where)
        self._stack.callback(self._kill_job_steps)
        self._serve("slurmctld", ["-D"], lambda: "UP" in self._ask("scontrol", "ping"), _AS_LOCALHOST)
        for node in self.nodes:
            self._start_node(node)
        self._stack.callback(self._drain)

    def _start_node(self, node: str) -> None:
        name = "slurmd" if node == "n1" else f"slurmd-{node}"
        argv, env = [program("slurmd"), "-D", "-N", node], self.env | _AS_LOCALHOST
        self._launch(name, Daemon(argv, self.folder / f"{name}.log", lambda: node in self._nodes_that_are_up(), env))

    def _start_munge(self) -> None:
        key = self.folder / "munge.key"
        key.write_bytes(secrets.token_bytes(256))
        key.chmod(0o400)
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve("munged", ["-F", "--force", f"--socket={self._munge}", *files], self._munge.exists)

    def _start_accounting(self, sockets: Path, dbd_port: int) -> None:
        port, password = free_port(), secrets.token_hex(16)
        shared = ["--no-defaults", f"--datadir={self.folder}/mariadb", "--innodb-log-file-size=8M"]
        shared += [f"--tmpdir={self.folder}"]  # a server that starts removes the temporary tables that it finds there
        shared += ["--user=root"] if os.geteuid() == 0 else []
        run([program("mariadb-install-db"), *shared, "--skip-test-db", "--skip-name-resolve"])
        grants = self.folder / "grants.sql"
        grants.touch(0o600)
        # slurmdbd would make the database itself, but MariaDB 11.8's client library breaks on its second connect.
        grants.write_text(
            f"CREATE DATABASE slurm_acct_db;\nGRANT ALL ON *.* TO 'slurm'@'{LOOPBACK}' IDENTIFIED BY '{password}';\n"
        )
        serve = [f"--socket={sockets}/mariadb", f"--port={port}", f"--bind-address={LOOPBACK}"]
        serve += [f"--init-file={grants}", "--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0"]
        self._serve("mariadbd", [*shared, *serve], lambda: listening(port))
        conf = self.folder / "slurmdbd.conf"
        conf.touch(0o600)
        conf.write_text(slurm_conf.slurmdbd_conf(self.folder, self._munge, dbd_port, port, password))
        self._serve("slurmdbd", ["-D"], lambda: listening(dbd_port), _AS_LOCALHOST)

    def _serve(
        self,
        name: str,
        arguments: Sequence[str],
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        daemon = Daemon([program(name), *arguments], self.folder / f"{name}.log", ready, {**self.env, **(env or {})})
        self._launch(name, daemon)

    def _ask(self, command: str, *arguments: str) -> str:
        try:
            return self.run(command, *arguments)
        except SandboxError:
            return ""

    def _nodes_that_are_up(self) -> set[str]:
        states = self._ask("sinfo", "--noheader", "--Node", "--format=%N %T")
        return set(re.findall(r"^(\S+) (?:idle|mixed|allocated)$", states, re.M))

    def _drain(self) -> None:
        with contextlib.suppress(SandboxError):  # what is left is killed once the daemons are down
            self.cancel_all()

    def _kill_job_steps(self) -> None:
        """slurmstepd detaches from slurmd; it is ours if it holds a socket in our spool folder."""
        spool = str(self.folder / "spool")
        for process in psutil.process_iter(["name"]):
            with contextlib.suppress(psutil.Error):
                if process.info["name"] == "slurmstepd" and any(
                    str(socket.laddr).startswith(spool) for socket in process.net_connections("unix")
                ):
                    kill([*process.children(recursive=True), process])
