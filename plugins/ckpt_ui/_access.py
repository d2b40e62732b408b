"""Who may do what. Airflow leaves a plugin's routes open to all, so every data route checks the DAGs that it shows."""

from collections.abc import Sequence
from typing import Literal

from fastapi import Depends

from ckpt_provider._runtime.compat import (
    BaseUser,
    DagAccessEntity,
    DagDetails,
    DagModel,
    get_auth_manager,
    requires_access_dag,
)

_SHOWN = (DagAccessEntity.RUN, DagAccessEntity.TASK_INSTANCE, DagAccessEntity.XCOM)

MAY_READ = [Depends(requires_access_dag("GET", entity)) for entity in _SHOWN]
MAY_START = [Depends(requires_access_dag("POST", DagAccessEntity.RUN))]


def may_start(user: BaseUser, dag_id: str) -> bool:
    """Lets a page disable its buttons. Airflow's own API checks again when the page starts a DAG run."""
    return _may(user, "POST", dag_id)


def may_see_runs(user: BaseUser, dag_id: str) -> bool:
    """``MAY_READ`` covers only the DAG in the route's path. This checks any other."""
    return _may(user, "GET", dag_id)


def may_read(user: BaseUser, dag_id: str) -> bool:
    """What ``MAY_READ`` asks, for a route that shows several DAGs."""
    return _may(user, "GET", dag_id, _SHOWN)


def _may(
    user: BaseUser,
    method: Literal["GET", "POST"],
    dag_id: str,
    entities: Sequence[DagAccessEntity] = (DagAccessEntity.RUN,),
) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return all(
        get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)
        for entity in entities
    )
