"""Read the overview in this process, as a user who may read every DAG."""

from unittest import mock

from airflow.utils.session import create_session
from ckpt_ui import _access
from ckpt_ui._overview import route
from ckpt_ui._summaries import Summaries


def reader(session, may_read=lambda dag_id: True):
    with mock.patch.object(_access, "may_read", lambda user, dag_id: may_read(dag_id)):
        return Summaries(None, session)


def folders_under(folder):
    """By name, from the database of the fixture ``inline``."""
    with create_session() as session:
        return {row.name: row for row in route.overview(reader(session)).folders if row.path.startswith(str(folder))}
