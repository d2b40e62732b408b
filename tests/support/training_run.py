"""One test's run folder on a site, and the engines that look after it."""

import json
import os

from ckpt_provider._engine.agent import state
from ckpt_provider._engine.checkpoints.resume.latest import Latest, LatestRequest
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun
from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest, Evals
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest, Uploads
from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest
from ckpt_provider._engine.operation import TaskAttempt
from tests.support import trees
from tests.support.driver import Run


class Plan(dict):
    """A collection's report."""

    def row(self, name):
        return next(row for row in self["checkpoints"] if name in (row["name"], row["step"]))

    def why(self, name):
        return "; ".join(self.row(name)["reasons"])

    def steps(self, verdict):
        return [row["step"] for row in self["checkpoints"] if row["verdict"] == verdict]


class TrainingRun:
    def __init__(self, site):
        self.site, self.root = site, site.work / "run"
        self.root.mkdir()
        self.state = self.root / ".ckpt/checkpoints"
        self.reach = site.reach()
        self._callers = 0

    def save(self, layout, *steps, **how):
        trees.save(self.root, layout, *steps, **how)

    def crash(self, layout, *steps):
        trees.crash(self.root, layout, *steps)

    def write(self, files, at=None):
        trees.write(self.root, files, at or trees.when(0))

    def names(self):
        return set(os.listdir(self.root)) - {".ckpt"}

    def catalog(self):
        return json.loads(state.load(str(self.state), -1)["text"])

    def contents(self):
        return trees.contents(self.root)

    def _drive(self, work_type, request_type, arguments):
        self._callers += 1
        self.reach._s3.clear()  # a task makes its client anew
        request = request_type.read(**{"path": self.root, "aws_conn_id": "aws_default", **arguments})
        return Run(self.site.portal, self.reach, work_type, request, caller=TaskAttempt(name=f"task {self._callers}"))

    def collection(self, **arguments):
        return self._drive(RetentionRun, RetentionRequest, arguments)

    def plan(self, **arguments):
        return Plan(self.collection(**arguments).finish())

    def collect(self, **arguments):
        return self.plan(delete=True, **arguments)

    def sensor(self, name, uri, **arguments):
        self.reach._s3.clear()
        request = SyncRequest.read(path=self.root / name, s3_uri=uri, aws_conn_id="aws_default", **arguments)
        return Run(self.site.portal, self.reach, SyncCheck, request=request)

    def uploads(self, **arguments):
        return self._drive(Uploads, UploadRequest, arguments)

    def evals(self, **arguments):
        return self._drive(Evals, EvalRequest, {"aws_conn_id": None, **arguments})

    def admin(self, action, checkpoint, **arguments):
        return self._drive(Admin, AdminRequest, {"action": action, "checkpoint": checkpoint, **arguments})

    def latest(self, **arguments):
        request = LatestRequest.read(**{"path": self.root, **arguments})
        return Run(self.site.portal, self.reach.cluster, Latest, request).finish().value
