"""Many deferred tasks in one real triggerer."""

import time
from pathlib import Path

import psutil
import pytest

from ckpt_provider._sandbox.airflow import AirflowSandbox
from ckpt_provider._sandbox.daemons import wait_until

INTERVAL, INTERVALS = 10, 6
BLOCKED = "async thread was blocked"
"""The triggerer's own watchdog says so when its loop has stood still for 0.2 s."""


@pytest.mark.timeout(3600)
def test_200_deferred_tasks(site, tmp_path, report):
    site.write("tile.sh", "#!/bin/sh\necho BOX\n")
    site.fault("squeue", f'echo "$EPOCHREALTIME" >> {site.work}/squeues')
    dags, connections = Path(__file__).with_name("dags"), {"cluster": site.connection()}
    with AirflowSandbox(tmp_path / "airflow", dags, connections) as airflow:
        run = airflow.trigger("crowd", {"workdir": str(site.work)})

        def deferred():
            query = {"state": "deferred", "limit": 1}
            return airflow.api("GET", f"{run.path}/taskInstances", params=query)["total_entries"]

        def blockings():
            return airflow.daemons["triggerer"].log.read_text().count(BLOCKED)

        wait_until(lambda: deferred() == 200, "200 tasks to defer", seconds=3000, every=5)
        wait_until(lambda: run.xcom("tiles19", "progress"), "a campaign's progress", every=1)
        logins = (site.sshd.folder / "sshd.log").read_text().count("Accepted publickey")
        early, began = blockings(), time.time()
        time.sleep(INTERVAL * INTERVALS)
        times = [when for when in map(float, site.read("squeues").split()) if when >= began]
        logins = (site.sshd.folder / "sshd.log").read_text().count("Accepted publickey") - logins
        port = site.connection()["port"]
        held = [c for c in psutil.net_connections() if c.raddr and c.raddr.port == port and c.status == "ESTABLISHED"]
        blocked = blockings() - early
        assert deferred() == 200
    assert len(times) >= INTERVALS - 1
    most = max(sum(start <= when < start + INTERVAL for when in times) for start in times)
    figure = (
        f"{len(held)} SSH connection, {logins} new logins; at most {most} squeue in an interval; "
        f"loop blocked {blocked} times, and {early} while the tasks arrived"
    )
    met = len(held) + logins <= 2 and most <= 2 and not blocked + early
    report("200 deferred tasks", figure, "2 connections, 2 squeue, never blocked", met)
