"""Airflow's simple auth manager gives each role all DAGs or none. This one keeps some from the viewer."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

from ckpt_provider._sandbox.airflow import VIEWER


class PerDagAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        dag_id = (details.id or "") if details and user.username == VIEWER else ""
        if dag_id == "private_gc" or (dag_id == "private_xcoms" and access_entity is DagAccessEntity.XCOM):
            return False
        return super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
