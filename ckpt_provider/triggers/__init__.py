"""Airflow triggers."""

__all__: list[str] = []
