"""
The ``ckpt`` command: the same engines, with no Airflow.

``--help`` imports every command's module, so those import the engine, pydantic, asyncio and rich only inside
functions. The engine's ``fields.py`` modules are light enough to import at the top.
"""
