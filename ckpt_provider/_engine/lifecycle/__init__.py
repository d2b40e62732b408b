"""What happens to a checkpoint besides collection: upload, evaluation, restoring, and resuming from it."""
