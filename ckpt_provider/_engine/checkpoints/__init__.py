"""Checkpoints on disk: what they are, which to keep, and how they are deleted."""
