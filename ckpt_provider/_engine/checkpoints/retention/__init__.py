"""Garbage collection: decide which checkpoints to keep, and delete the others safely."""
