"""The three ways to a cluster behave alike."""

import asyncio
import shlex
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._sandbox.daemons import free_port, run
from ckpt_provider._sandbox.sshd import SshSandbox
from ckpt_provider.errors import InputError, OutageError, SetupError

TCSH = Path(__file__).parents[2] / ".tools/tcsh/bin/tcsh"


def shell(line):
    return op(api.run, argv=["sh", "-c", line], seconds=60, unset=[], env={})


@pytest.fixture(params=["local", "asyncssh", "openssh"])
def host(request, site):
    site.connect(use_openssh=request.param == "openssh")
    return site.host(None if request.param == "local" else "cluster")


@pytest.fixture(params=[False, True], ids=["asyncssh", "openssh"])
def log_in(request, site):
    def attempt(fields=None, **extra):
        site.connect(fields, use_openssh=request.param, **extra)
        return site.run(site.host().call())

    return attempt


def test_a_job_runs_each_way(site, host):
    job = site.job(command="echo hello")
    job.host = host
    job.finish()
    assert "hello" in job.log


def test_large_text_survives_both_directions(site, host):
    text, path = 'é\u2028"\\\n\udcff' * 500_000, str(site.work / "big")
    assert site.run(host.call(op(api.write, path=path, text=text), op(api.read, path=path)))[1] == text


def test_a_slow_request_holds_up_no_other(site, host):
    async def both():
        waits = shell(f"until [ -e {site.work}/go ]; do sleep 0.05; done")
        return await asyncio.gather(host.call(waits), host.call(shell(f"touch {site.work}/go")))

    assert [results[0]["status"] for results in site.run(both())] == [0, 0]


def test_a_helper_that_dies_gives_an_outage_and_is_started_again(site, host):
    with pytest.raises(OutageError, match="dropped before it answered"):
        site.run(host.call(shell('printf \'{"id": 1, "results": [\' > /proc/$PPID/fd/1; kill -9 $PPID')))
    assert site.run(host.call(shell("echo back")))[0]["stdout"] == "back\n"


def test_airflows_settings_do_not_reach_a_local_job(site, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", "secret")
    assert site.run(site.host("").one(api.environment, patterns=["AIRFLOW*"])) == {}


def test_an_unknown_host_key_is_refused(site, log_in):
    with pytest.raises(SetupError, match="host key is unknown or has changed"):
        log_in(host_key=None, known_hosts=site.write("known_hosts", ""))


def test_a_changed_host_key_is_refused(site, log_in):
    with pytest.raises(SetupError, match="host key is unknown or has changed"):
        log_in(host_key=(site.sshd.folder / "user_key.pub").read_text())


def test_a_known_hosts_file_is_enough(site, log_in):
    line = f"[127.0.0.1]:{site.sshd.port} {(site.sshd.folder / 'host_key.pub').read_text()}"
    assert log_in(host_key=None, known_hosts=site.write("known hosts", line)) == []


def test_an_unknown_host_key_is_refused_with_no_setting_at_all(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.work))
    site.connect(host_key=None)
    with pytest.raises(SetupError, match="host key is unknown or has changed"):
        site.run(site.host().call())


def test_a_connection_with_no_login_logs_in_as_this_user(log_in):
    assert log_in({"login": None}) == []


def test_the_host_key_holds_for_an_alias_in_the_ssh_config(site, log_in, monkeypatch):
    monkeypatch.setenv("HOME", str(site.work))
    config = site.write(".ssh/config", "Host localhost\nHostName 127.0.0.1\n")
    assert log_in({"host": "localhost"}, ssh_config_file=config) == []


def test_the_host_key_check_can_be_turned_off(log_in):
    assert log_in(host_key=None, no_host_key_check="true") == []


@pytest.mark.parametrize("extra", ["passphrase", "private_key_passphrase"])
def test_the_connection_may_hold_an_encrypted_key(site, extra):
    key = asyncssh.read_private_key(site.sshd.folder / "user_key").export_private_key("pkcs8-pem", "open sesame")
    site.connect(key_file=None, private_key=key.decode(), **{extra: "open sesame"})
    assert site.run(site.host().call()) == []


def test_a_wrong_key_is_refused(site, log_in):
    with pytest.raises(SetupError, match="the login was refused"):
        log_in(key_file=str(site.sshd.folder / "host_key"))


def test_refused_logins_grow_rare(site, monkeypatch):
    clock, tries = SimpleNamespace(now=0), []
    monkeypatch.setattr("ckpt_provider._engine.transport.host.time", SimpleNamespace(monotonic=lambda: clock.now))

    async def refused():
        tries.append(clock.now)
        raise SetupError("refused")

    host = Host(refused)
    for clock.now in range(0, 3600, 5):
        with pytest.raises(SetupError):
            site.run(host.call())
    assert len(tries) < 20
    assert tries[-1] - tries[-2] == 600


def test_a_closed_port_is_an_outage(log_in):
    with pytest.raises(OutageError, match="cannot reach"):
        log_in({"port": free_port()})


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"setup": "module load nothing"}, "(?s)module: command not found.*the setup line failed"),
        ({"setup": "if"}, "the setup line failed"),
        ({"python": "/no/python"}, "/no/python: No such file"),
        ({"allowed_paths": 7}, "extras of connection 'cluster' cannot be read: allowed_paths"),
    ],
)
def test_a_broken_set_up_names_its_cause(log_in, extra, cause):
    with pytest.raises(SetupError, match=cause):
        log_in(**extra)


def test_a_missing_connection_is_named(site):
    with pytest.raises(SetupError, match="no connection 'nowhere'"):
        site.run(site.host("nowhere").call())


def test_a_module_in_the_login_folder_shadows_nothing(site, log_in):
    site.write("json.py", "raise SystemExit('shadowed')")
    assert log_in(setup=f"cd {site.work}") == []


def test_the_system_ssh_rides_on_a_persons_master_session(site):
    """As after an MFA login: the connection itself holds no credential."""
    sockets = Path(site.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    known = site.write("known", f"[127.0.0.1]:{site.sshd.port} {(site.sshd.folder / 'host_key.pub').read_text()}")
    settings = f"HostName 127.0.0.1\nPort {site.sshd.port}\nControlPath {sockets}/s\nUserKnownHostsFile {known}"
    config = site.write("config", f"Host hpc\n{settings}\n")
    subprocess.run(["ssh", "-F", config, "-i", site.sshd.folder / "user_key", "-MNf", "hpc"], check=True)
    site.callback(run, ["ssh", "-F", config, "-O", "exit", "hpc"])
    site.connect(
        {"host": "hpc", "port": None}, use_openssh="true", ssh_config_file=config, key_file=None, host_key=None
    )
    assert site.job(command="true").finish()


@pytest.mark.parametrize(
    "arguments",
    [
        {"script_path": "../elsewhere.sh"},
        {"script_path": "link.sh"},
        {"command": "true", "workdir": "/tmp"},
        {"command": "true", "workdir": None},
        {"command": "true", "options": {"output": "/tmp/log"}},
        {"command": "true", "options": {"chdir": "/tmp"}},
    ],
)
def test_allowed_paths_hold(site, arguments):
    site.connect(allowed_paths=[str(site.work)])
    (site.work / "link.sh").symlink_to(site.write("../elsewhere.sh", "#!/bin/sh\n"))
    with pytest.raises(InputError, match="outside the connection's allowed_paths"):
        site.job(**arguments).step()
    assert site.job("allowed", command="true").finish()


@pytest.mark.parametrize("profile", [f"exec {TCSH}", f"exec {TCSH} -l", "exec sh", "set -eu; load() { LOADED=yes; }"])
def test_a_profile_may_start_another_shell(site, profile):
    """Bash itself keeps the profile's functions for the setup line."""
    sshd = site.enter_context(SshSandbox(site.work / "sshd", {}))
    (sshd.home / ".bash_profile").write_text(f"export FROM_PROFILE=yes\n{profile}\n")
    site.sshd, odd = sshd, 'it\'s "100%" \\n $HOME !x é'
    load = "load" if "load" in profile else "LOADED=yes"
    site.connect(setup=f"{load}; export FROM_SETUP=$LOADED{shlex.quote(odd)}")
    found = site.run(site.host().one(api.environment, patterns=["FROM_*"]))
    assert found == {"FROM_PROFILE": "yes", "FROM_SETUP": f"yes{odd}"}
