"""Run DAGs in this process, with ``dag.test()``."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from airflow.dag_processing.dagbag import DagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from ckpt_provider._sandbox.airflow import ready_dags
from ckpt_provider._sandbox.daemons import run


def gather_dags(folder):
    for source in (ready_dags(), Path(__file__).parents[1] / "dags"):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return folder


@dataclass
class Outcome:
    states: dict
    tries: dict
    xcoms: dict
    instances: list

    def mapped(self, task_id):
        return [state for name, _, state in sorted(self.instances) if name == task_id]

    @property
    def state(self):
        return self.states["task"]

    @property
    def value(self):
        return self.xcoms["task", "return_value"]


class InlineAirflow:
    def __init__(self, folder):
        run([sys.executable, "-m", "ckpt_provider._sandbox.airflow_command", "db", "migrate"])
        self.folder = folder

    @property
    def bag(self):
        """Parsed anew each time, since ``dag.test()`` leaves a run's conf in the DAG's params."""
        return DagBag(self.folder)

    def run(self, dag_id, **conf):
        dag_run = self.bag.dags[dag_id].test(run_conf=conf)
        tasks = dag_run.get_task_instances()
        with create_session() as session:
            rows = session.scalars(select(XComModel).where(XComModel.dag_run_id == dag_run.id))
            xcoms = {(row.task_id, row.key): row.value for row in rows}
        states, tries = {ti.task_id: ti.state for ti in tasks}, {ti.task_id: ti.try_number for ti in tasks}
        return Outcome(states, tries, xcoms, [(ti.task_id, ti.map_index, ti.state) for ti in tasks])
