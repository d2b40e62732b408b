"""How each trainer names and writes its checkpoints."""
