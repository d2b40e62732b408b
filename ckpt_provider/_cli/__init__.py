"""
The ``ckpt`` command: the same engines, with no Airflow.

``--help`` imports every command's module, so those import the engines, asyncio and rich only inside functions.
"""
