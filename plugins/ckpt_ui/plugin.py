"""What Airflow loads."""

from airflow.plugins_manager import AirflowPlugin


class CkptPlugin(AirflowPlugin):
    name = "ckpt"
