"""Run one job to its end, or wait for jobs that are already there."""
