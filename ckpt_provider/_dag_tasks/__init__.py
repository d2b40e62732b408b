"""What the tasks of the shipped DAGs do. Users import it through ``ckpt_provider.forms``."""
