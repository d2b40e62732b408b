"""Airflow hooks."""

__all__: list[str] = []
