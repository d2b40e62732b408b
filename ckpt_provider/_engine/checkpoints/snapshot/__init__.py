"""From a scan of a training run's folder to its checkpoints, and whether each is complete. No I/O."""
