"""Drive an engine without Airflow."""

from ckpt_provider._sandbox.daemons import wait_until

POLL = 0.2


def complete(portal, coroutine):
    async def awaited():
        return await coroutine

    return portal.call(awaited)


class Run:
    """Drives work as a deferred task does: each worker and each trigger starts anew from the memory's JSON."""

    def __init__(self, portal, host, work_type, *arguments, **memory):
        self.portal, self.host, self.work_type, self.arguments = portal, host, work_type, arguments
        self.memory = work_type.state_type(poll_interval=POLL, **memory)
        self.lines, self.published = [], {}
        self.summary = None
        self.looks = 0
        self._trigger = None

    def info(self, message, *arguments):
        self.lines.append(message % arguments)

    warning = info

    @property
    def log(self):
        return "\n".join(self.lines)

    def _anew(self):
        self.memory = self.work_type.state_type.model_validate_json(self.memory.model_dump_json())
        return self.work_type(self.host, self.memory, self)

    def _guarded(self, work, coroutine):
        self.looks += 1
        try:
            with work.suppress_transient_errors():
                return complete(self.portal, coroutine)
            return None
        finally:
            self.published |= work.published
            self.summary = work.summary or self.summary

    def step(self):
        work, self._trigger = self._anew(), None
        return self._guarded(work, work.step(*self.arguments))

    def watch(self):
        self._trigger = self._trigger or self._anew()
        return self._guarded(self._trigger, self._trigger.watch())

    def poll(self):
        return self.step() if not self.looks or self.watch() else None

    def until(self, condition, what="a condition"):
        def reached():
            assert not self.poll(), f"it finished before {what}:\n{self.log}"
            return condition()

        wait_until(reached, what, every=POLL)

    def until_logged(self, text):
        self.until(lambda: text in self.log, f"the log to say {text!r}")

    def stays_unfinished(self, polls=5):
        target = self.looks + polls
        self.until(lambda: self.looks >= target)

    def finish(self):
        try:
            return wait_until(self.poll, "the work to finish", seconds=180, every=POLL)
        finally:
            print(self.log)

    def cancel(self):
        """Returns the work, for :meth:`look_after_cancel`."""
        complete(self.portal, (work := self._anew()).cancel())
        self.published |= work.published
        return work

    def look_after_cancel(self, work):
        wait_until(lambda: self._guarded(work, work.look_after_cancel()), "the cancelled jobs to end", every=POLL)
