"""Airflow sensors."""

__all__: list[str] = []
