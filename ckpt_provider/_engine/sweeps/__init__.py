"""Sweeps: campaigns whose work is a list of named items. Each item is numbered, and runs as that tile."""
