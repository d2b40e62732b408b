"""Run Slurm work and look after ML checkpoints from Apache Airflow."""

import warnings

__all__ = ["__version__"]

__version__ = "0.1.0"

# Importing asyncssh warns of old ciphers and key types that we never use, several times in each task's log.
warnings.filterwarnings("ignore", category=UserWarning, module=r"asyncssh\.")
