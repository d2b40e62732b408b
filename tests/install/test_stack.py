"""Airflow on a real PostgreSQL, with Slurm and S3, started by the compose file's own commands."""

import stat

import psutil
import pytest

from ckpt_provider._sandbox.daemons import LOOPBACK
from tests.install.compose import Stack


def bound_addresses(stack):
    parents = [psutil.Process(daemon.process.pid) for daemon in stack.daemons.values()]
    pids = {process.pid for parent in parents for process in (parent, *parent.children(recursive=True))}
    return {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN" and each.pid in pids}


@pytest.mark.service
@pytest.mark.xdist_group("stack")
def test_the_stack_does_what_its_page_says(tmp_path):
    home = tmp_path / "cluster/home"

    def secrets():
        return {path: path.read_bytes() for path in tmp_path.glob("*-secrets/*")}

    with Stack(tmp_path) as stack:
        assert bound_addresses(stack) - {"::1"} == {LOOPBACK}
        first = secrets()
        assert {stat.S_IMODE(path.stat().st_mode) for path in first} == {0o600}

        # A second start keeps the keys that Airflow has stored, and the user's files.
        (home / "slurm_scripts/merge.sh").write_text("mine")
        stack.daemons["slurm"].stop()
        assert not stack.healthy("slurm")
        stack.up("secrets", "slurm")
        assert (secrets(), (home / "slurm_scripts/merge.sh").read_text()) == (first, "mine")

        stack.unpause("checkpoint_gc")
        stack.trigger("tiled_array", ssh_conn_id="sandbox", poll_interval=2, tiles_per_dim=2)
        tiles, collection = stack.ended("tiled_array"), stack.ended("checkpoint_gc")
        assert (tiles["state"], collection["state"]) == ("success", "success")
        assert len(list(home.glob("work/*.h5"))) == 8
        assert {path.name for path in home.glob("m4/opt_step-*")} == {f"opt_step-{n}00" for n in range(3, 9)}
        assert "COMPLETED" in stack.exec("slurm", "sacct", "--allocations", "--starttime=now-1days")

        log = stack.airflow.get(f"/api/v2/dags/tiled_array/dagRuns/{tiles['dag_run_id']}/taskInstances/tiles/logs/1")
        assert "8/8 tiles done" in log.text
        assert "<canvas" in stack.airflow.get("/ckpt/static/tiles/index.html").text

        def query(sql):
            return stack.exec("setup", "psql", "postgresql://airflow@postgres:5432/airflow", "-Atc", sql).split()

        assert query("SELECT DISTINCT dag_id FROM dag_run ORDER BY 1") == ["checkpoint_gc", "tiled_array"]
        assert query("SELECT conn_id FROM connection WHERE is_extra_encrypted ORDER BY 1") == ["aws_default", "sandbox"]
