"""A scene with no Airflow: each task is a thread that drives its engine."""

import threading

from ckpt_provider.errors import JobFailedError
from tests.faults.scene import TASKS, Scene
from tests.support.driver import POLL

_MOST_TRIES = 3


class ThreadScene(Scene):
    def __init__(self, site):
        super().__init__(site)
        self._runs, self._states, self._threads = {task: [] for task in TASKS}, {}, []
        self._closing = threading.Event()

    def start(self, *tasks):
        for task in tasks or TASKS:
            self._states[task] = "running"
            self._threads.append(threading.Thread(target=self._drive, args=(task,)))
            self._threads[-1].start()

    again = start

    def state(self, task):
        return self._states[task]

    def tries(self, task):
        return len(self._runs[task])

    def log(self, task):
        return "\n".join(run.log for run in self._runs[task])

    def close(self):
        self._closing.set()
        super().close()
        for thread in self._threads:
            thread.join()

    def _drive(self, task):
        state = "failed"
        try:
            while state == "failed" and self.tries(task) < _MOST_TRIES:
                state = self._try(task)
        finally:
            self._states[task] = state

    def _try(self, task):
        arguments = self.arguments[task]
        if task == "collect":
            run = self.run.collection(**arguments)
        else:
            begin = self.site.job if task == "job" else self.site.campaign
            run = begin(try_number=self.tries(task) + 1, **arguments)
        self._runs[task].append(run)
        try:
            while not (result := run.poll()):
                if self._closing.wait(POLL):
                    return "stopped"
        except JobFailedError as error:
            run.lines.append(str(error))
            return "failed"
        return "failed" if task != "job" and result["unfinished_tiles" if task == "tiles" else "errors"] else "success"
