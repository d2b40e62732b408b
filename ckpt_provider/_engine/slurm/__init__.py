"""Slurm's commands, what they print, and how one submission is followed to its end."""
