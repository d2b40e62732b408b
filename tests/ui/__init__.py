"""A package, so that its Airflow stops when its tests have ended."""
