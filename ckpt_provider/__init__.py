"""Run Slurm work and look after ML checkpoints from Apache Airflow."""

__all__ = ["__version__"]

__version__ = "0.1.0"
