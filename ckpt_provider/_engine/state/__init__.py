"""The files under ``.ckpt/``: their common base model, and the store that writers share."""
