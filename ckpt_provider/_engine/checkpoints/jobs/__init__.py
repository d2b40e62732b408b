"""Run the eval, upload and download jobs of checkpoints, in Slurm or on the login node."""
