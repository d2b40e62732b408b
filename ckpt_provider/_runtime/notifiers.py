"""Send a warning to a user's notifiers."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from airflow.providers.common.compat.sdk import Context, Variable

from ckpt_provider._engine.operation import digest


def notify(notifiers: Sequence[Callable[[Context], object]], context: Context, warnings: Sequence[str]) -> list[str]:
    """Send the warnings to each notifier. Returns an error for each one that failed."""
    errors = []
    for notifier in notifiers if warnings else ():
        try:  # a notifier renders its templates in place
            copy.copy(notifier)(cast(Context, {**context, "ckpt_warning": "\n".join(warnings)}))
        except Exception as error:
            errors.append(f"a notifier failed ({error}), so it did not say: {' '.join(warnings)}")
    return errors


def unsent(subject: str, warnings: Mapping[str, str], every: float) -> list[str]:
    """
    The warnings whose topic has not been sent for ``every`` seconds. They count as sent from now on.

    A training run's catalog normally remembers that. Where there is no training run yet, an Airflow Variable does.
    """
    if not warnings:
        return []
    name, now = f"ckpt_warned_{digest(subject)}", time.time()
    sent = Variable.get(name, {}, deserialize_json=True)
    if topics := [topic for topic in warnings if now - sent.get(topic, 0) >= every]:
        about = f"When the notifiers last heard about {subject}"
        Variable.set(name, sent | dict.fromkeys(topics, now), about, serialize_json=True)
    return [warnings[topic] for topic in topics]
