"""Make a value fit for an XCom in any database."""

from typing import Any


def storable(value: Any) -> Any:
    """A file's name may not be UTF-8, and a job's output may hold a NUL. PostgreSQL refuses both."""
    if isinstance(value, dict):
        return {key: storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(storable, value))
    return value.encode(errors="replace").decode().replace("\0", "") if isinstance(value, str) else value
