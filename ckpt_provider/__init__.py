"""Run Slurm jobs, tiled campaigns and GPU CI tests from Apache Airflow."""

__version__ = "0.1.0"
