"""The manual's command lines, typed into bash on a login node whose ssh config knows the cluster as hpc."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ckpt_provider._sandbox.daemons import program
from tests.support import trees
from tests.support.manual import example


@pytest.fixture
def ssh_config(site, tmp_path):
    keys = site.sshd.folder
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{site.sshd.port} {(keys / 'host_key.pub').read_text()}")
    (tmp_path / "ssh_config").write_text(
        f"Host hpc\nHostName 127.0.0.1\nPort {site.sshd.port}\nIdentityFile {keys}/user_key\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {tmp_path}/known_hosts\n"
    )
    return tmp_path / "ssh_config"


@pytest.fixture
def bash(site, ssh_config):
    def run(script, **more):
        env = os.environ | {
            "HOME": str(site.work),
            "PATH": f"{site.bin}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CKPT_SETUP": f"{site.setup} HOME={site.work}",
            "CKPT_SSH_CONFIG_FILE": str(ssh_config),
        }
        done = subprocess.run(
            ["bash", "-ec", script], cwd=site.work, env=env | more, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_readmes_commands(bash, site, run):
    run.save("hf", 1, 2, 3)
    site.write("run/job.sh", example("README.md", "--array").replace("1-100", "1-2"))
    site.write("run/samples.txt", "".join(site.write(f"sample{n}", "x\n" * n) + "\n" for n in (3, 4)))
    (site.work / "run/out").mkdir()
    assert "Add --delete" in bash(example("README.md", "ckpt doctor"))
    assert [site.read(f"run/out/{tile}.txt") for tile in (1, 2)] == ["3\n", "4\n"]
    assert {f"checkpoint-{step}" for step in (1, 2, 3)} <= run.names()


def test_the_old_loops_flags(bash, site):
    site.write("sim/slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\necho BOX > work/scola_tileBOX.h5\n")
    (site.work / "sim/work").mkdir()
    bash(example("docs/migrating.md", "ckpt tiles run"))
    assert [site.read(f"sim/work/scola_tile{tile}.h5") for tile in range(1, 9)] == [f"{n}\n" for n in range(1, 9)]


def test_a_sweep(bash, site):
    assert "Every item is done." in bash(example("docs/sweeps.md", "ckpt sweep run"))
    assert site.read("out/1e-4_2.txt") == "1e-4 2\n"


def test_tiles_over_ssh(bash, site):
    site.write("run/tile.sh", "#!/bin/sh\necho BOX > out/tileBOX.h5\n")
    (site.work / "run/out").mkdir()
    bash(example("docs/cli.md", "ckpt tiles run"))
    assert len(list(site.work.glob("run/out/*.h5"))) == 8


def test_the_old_cleaners_rule(bash, run):
    run.save("m4", 1, 3, 4, markers=trees.M4_READY)
    run.save("m4", 2, markers=trees.M4_EVALS)
    trees.point(run.root, "m4", 4)
    bash(example("docs/migrating.md", "--layout m4"))
    assert run.names() == {"opt_step-2", "opt_step-3", "opt_step-4", "latest_opt_step_dir"}


def test_the_old_rotations_rule(bash, run):
    run.save("easyr1", 40, 45, 50, 55, 60)
    bash(example("docs/migrating.md", "--layout easyr1"))
    assert {name for name in run.names() if "step_" in name} == {f"global_step_{step}" for step in (45, 55, 60)}


def test_a_checkpoint_is_proven_deleted_and_restored(bash, run, site, my_bucket):
    run.save("hf", 30, 45, 100, 110)
    for name in run.names():
        my_bucket.upload(run.root / name)
    before = run.contents()
    aws = my_bucket.server.credentials() | {"AWS_ENDPOINT_URL": my_bucket.server.url}
    bash(example("docs/cli.md", "ckpt verify") + example("docs/cli.md", "ckpt gc run"), **aws)
    assert run.names() == {f"checkpoint-{step}" for step in (45, 100, 110)}
    bash(example("docs/cli.md", "ckpt pin").replace("restore run", "restore --poll-interval 0.3 run"), **aws)
    assert run.contents() == before
    assert "in the paper" in run.plan().why(100)

    setup = shlex.quote(f"{site.setup} HOME={site.work}")
    checks = bash(example("docs/cli.md", "ckpt doctor").replace("'module load slurm'", setup), **aws)
    assert re.search(r"S3 +ok", checks)


def test_a_job_script_resumes_from_the_latest(bash, run, site):
    Path(site.write("../bin/python", '#!/bin/sh\necho "$@"\n')).chmod(0o755)
    assert bash(example("docs/cli.md", "ckpt latest")) == "train.py\n"
    run.save("hf", 7)
    assert bash(example("docs/cli.md", "ckpt latest")) == f"train.py --resume {run.root}/checkpoint-7\n"


def test_a_connection_that_is_added_as_shown_logs_in(bash, site, inline):
    ours, keys = site.connection(), site.sshd.folder
    line = example("docs/connecting.md", "connections add")
    for shown, real in {
        "add cluster": "add shown",
        "login.example.org": f"127.0.0.1 --conn-port {site.sshd.port}",
        "login me": f"login {ours['login']}",
        "/keys/id_ed25519": f"{keys}/user_key",
        "ssh-ed25519 AAAA…": ours["extra"]["host_key"],
        "module load slurm": site.setup,
    }.items():
        line = line.replace(shown, real)
    bash(line)
    assert inline.run("job", ssh_conn_id="shown", workdir=str(site.work), command="true").state == "success"


def test_a_master_session_serves_a_login_that_could_not_be_made_anew(bash, site, ssh_config):
    sockets = site.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # a socket's path must be short
    shown = example("docs/connecting.md", "ControlMaster").replace("~/.ssh", sockets)
    ssh_config.write_text(ssh_config.read_text() + shown.replace("login.example.org", "127.0.0.1"))
    ssh = f"{program('ssh')} -F {ssh_config}"
    bash(f"{ssh} hpc true >/dev/null 2>&1")
    site.callback(bash, f"{ssh} -O exit hpc")
    ssh_config.write_text(ssh_config.read_text().replace("user_key", "no_key"))
    site.connect({"host": "hpc", "port": None}, use_openssh=True, ssh_config_file=str(ssh_config), key_file=None)
    assert site.run(site.host().resolve("the folder", str(site.work), "folder")) == str(site.work)
