"""Tiled campaigns: the ledger, the pure planner, and the executor of its plans."""
