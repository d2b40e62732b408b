"""Run Slurm work and look after ML checkpoints from Apache Airflow."""

import warnings

__all__ = ["__version__"]

__version__ = "0.1.0"

# Importing asyncssh warns of a key type that we never use, five times in each task's log.
warnings.filterwarnings("ignore", "DSA is deprecated", module=r"asyncssh\.")
