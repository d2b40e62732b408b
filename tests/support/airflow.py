"""Run DAGs in this process, with ``dag.test()``."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from airflow import settings
from airflow.dag_processing.dagbag import DagBag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from ckpt_provider._sandbox.airflow import ready_dags
from ckpt_provider._sandbox.airflow_command import check_each_schema_once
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
    dag_state: str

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
        check_each_schema_once()
        self.folder = folder
        self._files = {}

    @property
    def bag(self):
        """Parsed anew each time, since ``dag.test()`` leaves a run's conf in the DAG's params."""
        return DagBag(self.folder)

    def _parse(self, dag_id):
        if dag_id in self._files and (dag := DagBag(self._files[dag_id]).dags.get(dag_id)):
            return dag
        dags = self.bag.dags
        self._files = {name: dag.fileloc for name, dag in dags.items()}
        return dags[dag_id]

    def run(self, dag_id, **conf):
        dag = self._parse(dag_id)
        with mock.patch.object(settings, "DAGS_FOLDER", dag.fileloc):  # or it would parse and store every other DAG
            dag_run = dag.test(run_conf=conf)
        tasks = dag_run.get_task_instances()
        with create_session() as session:
            rows = session.scalars(select(XComModel).where(XComModel.dag_run_id == dag_run.id))
            xcoms = {(row.task_id, row.key): row.value for row in rows}
        states, tries = {ti.task_id: ti.state for ti in tasks}, {ti.task_id: ti.try_number for ti in tasks}
        return Outcome(states, tries, xcoms, [(ti.task_id, ti.map_index, ti.state) for ti in tasks], dag_run.state)
