"""Tell from samples of a disk's free bytes whether it fills, and when it will be full. No I/O."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

WINDOW_SECONDS = 86400
_LEAST_SAMPLES = 3
_LEAST_SECONDS = 2 * 3600
_LEAST_CORRELATION = 0.8
_HORIZON_SECONDS = 90 * 86400


class Trend(BaseModel):
    bytes_per_day: int
    """By which the used space grows. It is 0 if that only goes up and down, as between saves and collections."""
    full_at: float | None = None


def trend(samples: Sequence[tuple[float, int]]) -> Trend | None:
    """None if the samples, each a time and the free bytes, are too few or too close together."""
    if len(samples) < _LEAST_SAMPLES:
        return None
    times, free = zip(*sorted(samples), strict=True)
    if times[-1] - times[0] < _LEAST_SECONDS:
        return None
    if len(set(free)) == 1 or abs(statistics.correlation(times, free)) < _LEAST_CORRELATION:
        return Trend(bytes_per_day=0)
    rate = -statistics.linear_regression(times, free).slope
    fills = rate > 0 and free[-1] / rate < _HORIZON_SECONDS
    return Trend(bytes_per_day=round(rate * 86400), full_at=times[-1] + free[-1] / rate if fills else None)
