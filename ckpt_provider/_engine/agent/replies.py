"""The types of what the agent's functions return. Python 3.6 has no TypedDict, so the agent never imports this."""

from typing import Optional, TypedDict


class Location(TypedDict):
    path: str
    kind: Optional[str]
    """``file`` or ``folder``, or None if nothing is there."""
