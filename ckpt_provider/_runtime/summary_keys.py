"""
The keys of the summaries' XComs.

Airflow indexes XComs by key and not by time. So a key names the path, then who published it, and then the time, and the
newest summary of each is one step along that index. Each part has only digits, which every collation sorts alike.
"""

from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.summaries import Subject

TIME_DIGITS = 13
_DIGEST_DIGITS = 15


def prefix(subject: Subject, path: str | None = None) -> str:
    """What the keys of all summaries of this subject begin with, or those of one path."""
    return f"ckpt_{subject}_{'' if path is None else _number(path)}"


def source_length(subject: Subject) -> int:
    """The length of the part that stays the same from one DAG run to the next."""
    return len(prefix(subject)) + 2 * _DIGEST_DIGITS


def key(subject: Subject, path: str, source: tuple[str, ...], began: float) -> str:
    return f"{prefix(subject, path)}{_number(*source)}{int(began * 1000):0{TIME_DIGITS}}"


def disk_prefix(at: float) -> str:
    """The keys of a disk's free bytes begin with the hour, so that the last day's are one range of the index."""
    return f"ckpt_disk_{int(at // 3600):07}"


def disk_suffix(conn_id: str, path: str) -> str:
    return _number(conn_id, path)


def _number(*parts: str) -> str:
    return f"{int(digest(*parts), 16):0{_DIGEST_DIGITS}}"
