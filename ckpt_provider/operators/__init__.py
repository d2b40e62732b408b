"""Airflow operators."""

__all__: list[str] = []
