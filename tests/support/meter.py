"""Count what passes between us and a cluster."""

import pytest

from ckpt_provider._engine.transport.session import Session


class Meter:
    """Within it: the round trips, the bytes each way, and Slurm's commands."""

    def __init__(self, site, host):
        self._site, self._session = site, host._session
        self.round_trips = self.sent = self.received = 0

    def __enter__(self):
        def write(data):
            self.round_trips, self.sent = self.round_trips + 1, self.sent + len(data)
            Session._write(self._session, data)

        def deliver(body):
            self.received += len(body)
            Session._deliver(self._session, body)

        self._earlier, self._patch = len(self._site.calls()), pytest.MonkeyPatch()
        self._patch.setattr(self._session, "_write", write)
        self._patch.setattr(self._session, "_deliver", deliver)
        return self

    def __exit__(self, *error):
        self._patch.undo()
        self.commands = [line.split()[0] for line in self._site.calls()[self._earlier :]]
