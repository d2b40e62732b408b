"""Run Slurm jobs and tiled campaigns from Apache Airflow."""

__version__ = "0.1.0"
