"""A scene as a DAG run, and an Airflow that can be broken."""

import contextlib
import shutil
import sqlite3
import sys
import uuid
from pathlib import Path

import psutil

from ckpt_provider._runtime.xcom_keys import LIVE_WORK
from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import kill, run, wait_until
from tests.faults.scene import TASKS, Scene

_SETTINGS = {
    "CORE__PARALLELISM": 7,
    "CORE__MAX_ACTIVE_TASKS_PER_DAG": 32,
    "WORKERS__MIN_HEARTBEAT_INTERVAL": 2,
    # No service is taken for dead because the machine is busy. One that a test kills is dated back.
    "TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": 600,
    "SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": 600,
}


def family(daemon):
    parent = psutil.Process(daemon.process.pid)
    return [parent, *parent.children(recursive=True)]


class BreakableAirflow(AirflowSandbox):
    def __init__(self, folder):
        env = {f"AIRFLOW__{name}": str(value) for name, value in _SETTINGS.items()}
        super().__init__(folder, Path(__file__).parent / "dags", {}, env)

    @contextlib.contextmanager
    def killed(self, name, *, alone=False):
        """kill -9 a service, and unless ``alone`` all that it started. It starts again at the end."""
        processes = family(self.daemons[name])
        self._stack.callback(kill, processes)
        kill(processes[:1] if alone else processes)
        self.daemons[name].process.wait()
        self.sql("UPDATE job SET latest_heartbeat = datetime('now', '-1 hour') WHERE job_type LIKE ?", f"{name}%")
        try:
            yield processes[1:]
        finally:
            self.daemons[name].start()

    def wipe(self):
        """Lose every process, the database and the logs, and start afresh."""
        with contextlib.ExitStack() as stack:
            for name in self.daemons:
                stack.enter_context(self.killed(name))
            for path in self.folder.glob("airflow.db*"):
                path.unlink()
            shutil.rmtree(self.folder / "logs")
            run([sys.executable, "-m", "ckpt_provider._sandbox.airflow_command", "db", "migrate"], self.env)
        wait_until(self._healthy, "Airflow to start again", seconds=300, every=0.5)

    @contextlib.contextmanager
    def without_slots(self):
        self.sql("UPDATE slot_pool SET slots = 0")
        try:
            yield
        finally:
            self.sql("UPDATE slot_pool SET slots = 128")

    def await_callbacks(self):
        wait_until(lambda: not self.sql("SELECT * FROM callback WHERE trigger_id"), "the callbacks", 300, every=0.5)
        assert self.sql("SELECT output FROM callback WHERE state != 'success'") == []

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.folder / "airflow.db", timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()


class AirflowScene(Scene):
    def __init__(self, site, airflow, *, deferrable):
        super().__init__(site)
        self.airflow, self.deferrable = airflow, deferrable
        self.extras = {}
        """For the connection."""
        self.rename_run()

    def rename_run(self):
        self.dag_run = DagRun(self.airflow, "scene", f"{self.site.work.parent.name}-{uuid.uuid4().hex[:8]}")

    def start(self):
        conn_id = self.airflow.add_connection(f"c{uuid.uuid4().hex}", self.site.connection(**self.extras))
        common = {"ssh_conn_id": conn_id, "deferrable": self.deferrable, "poll_interval": 1}
        conf = {task: common | arguments for task, arguments in self.arguments.items()}
        self.await_(lambda: self.airflow.api("GET", "dags/scene"), "Airflow to load the DAG")
        body = {"dag_run_id": self.dag_run.run_id, "conf": conf, "logical_date": None}
        self.airflow.api("POST", "dags/scene/dagRuns", json=body)

    def again(self, *tasks):
        body = {"dag_run_id": self.dag_run.run_id, "task_ids": tasks, "only_failed": False, "dry_run": False}
        self.airflow.api("POST", "dags/scene/clearTaskInstances", json=body)

    def mark_failed(self, *tasks):
        for task in tasks:
            self.airflow.api("PATCH", f"{self.dag_run.path}/taskInstances/{task}", json={"new_state": "failed"})

    def age_past_dagrun_timeout(self):
        """Date the run back, so that the scheduler times it out now and not by chance."""
        self.airflow.sql(
            "UPDATE dag_run SET start_date = datetime('now', '-2 hours') WHERE run_id = ?", self.dag_run.run_id
        )

    def state(self, task):
        return self._column("state", task)

    def tries(self, task):
        return self._column("try_number", task)

    def worker(self, task):
        return psutil.Process(self._column("pid", task))

    def log(self, task):
        lines = []
        for record in self.dag_run.log(task):
            errors = (f"{each['exc_type']}: {each['exc_value']}" for each in record.get("error_detail", ()))
            lines.append(" ".join([record["timestamp"][11:19], str(record["event"]), *errors]))
        return "\n".join(lines)

    def await_live(self):
        super().await_live()
        self.await_(lambda: self._with_live_work() >= {"tiles", "job"}, "the first steps to end")
        if self.deferrable:
            self.await_log("starting", "tiles", "job")
            self.await_state("deferred", "tiles", "job")

    def finish(self, **expected):
        super().finish(**expected)
        assert not self._with_live_work(), "marking the ended task failed could cancel another run's job"

    def close(self):
        if self.airflow.api("GET", self.dag_run.path):
            print(self.dag_run.post_mortem())
            if any(self.state(task) not in ("success", "failed", "skipped") for task in TASKS):
                self.airflow.api("PATCH", self.dag_run.path, json={"state": "failed"})
        super().close()

    def _with_live_work(self):
        rows = self.airflow.sql("SELECT task_id FROM xcom WHERE run_id = ? AND key = ?", self.dag_run.run_id, LIVE_WORK)
        return {task for (task,) in rows}

    def _column(self, name, task):
        """From the database, since polling the API would take much of a small machine."""
        query = f"SELECT {name} FROM task_instance WHERE run_id = ? AND task_id = ?"
        return next((value for (value,) in self.airflow.sql(query, self.dag_run.run_id, task)), None)
