import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ckpt_provider._cli.main import app
from ckpt_provider._sandbox.daemons import wait_until

EXECUTABLE = Path(sys.executable).with_name("ckpt")


@dataclass
class Ended:
    code: int
    out: str
    err: str

    def __post_init__(self):
        print(self.out, self.err)
        assert "Traceback" not in self.err

    @property
    def json(self):
        return json.loads(self.out)


class Process:
    """The real executable, in a process group of its own, as a shell starts it."""

    def __init__(self, folder, arguments, **how):
        self._out, self._err = folder / "out", folder / "err"
        with self._out.open("w") as out, self._err.open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            # A test runner that was started in the background hands on an ignored SIGINT.
            argv = ["env", "--default-signal", EXECUTABLE, *map(str, arguments)]
            self.popen = subprocess.Popen(argv, start_new_session=True, **streams | how)

    def await_saying(self, text):
        wait_until(lambda: self.popen.poll() is not None or text in self._err.read_text(), f"ckpt to say {text!r}")
        assert text in self._err.read_text()

    def wait(self):
        return Ended(self.popen.wait(120), self._out.read_text(), self._err.read_text())

    def interrupt(self, number=signal.SIGINT):
        os.killpg(self.popen.pid, number)
        return self.wait()


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path_factory):
    unusual = ("CKPT_", "AWS_", "FORCE_COLOR", "NO_COLOR", "COLUMNS", "PYTHONUNBUFFERED")
    for name in [name for name in os.environ if name.startswith(unusual)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    folder = tmp_path_factory.mktemp("aws")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))


@pytest.fixture
def ckpt():
    """Run a command in this process, which spares its start-up."""

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Ended(result.exit_code, result.stdout, result.stderr)

    return invoke


@pytest.fixture
def start(tmp_path_factory):
    started = []

    def start_one(*arguments, **how):
        started.append(Process(tmp_path_factory.mktemp("ckpt"), arguments, **how))
        return started[-1]

    yield start_one
    for each in started:
        each.popen.kill()
        each.popen.wait()


@pytest.fixture
def here(site, monkeypatch):
    """Someone on the login node, in the site's folder."""
    monkeypatch.chdir(site.work)
    monkeypatch.setenv("CKPT_SETUP", site.setup)
    return site


@pytest.fixture
def ssh(site, tmp_path):
    """The options that reach the site through the system's ssh."""
    keys = site.sshd.folder
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{site.sshd.port} {(keys / 'host_key.pub').read_text()}")
    (tmp_path / "ssh_config").write_text(
        "Host closed\nPort 1\n"
        "Host stranger\nUserKnownHostsFile /dev/null\n"
        f"Host *\nHostName 127.0.0.1\nPort {site.sshd.port}\nIdentityFile {keys}/user_key\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {tmp_path}/known_hosts\n"
    )
    return lambda host="hpc": ["--ssh", host, "--ssh-config-file", tmp_path / "ssh_config", "--setup", site.setup]
