"""What happens to a checkpoint besides garbage collection: upload, evals, pinning and restoring."""
