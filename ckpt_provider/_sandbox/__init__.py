"""A real Slurm, sshd and Airflow in a folder, on loopback, for the demo and the tests."""
