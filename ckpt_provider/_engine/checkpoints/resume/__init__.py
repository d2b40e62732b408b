"""Find the checkpoint to resume from, and keep a training job going."""
