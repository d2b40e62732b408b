"""The tabs in Airflow's UI."""

__all__: list[str] = []
