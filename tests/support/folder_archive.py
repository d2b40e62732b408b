"""A training run whose archive is a folder. Its jobs are processes of this machine, so it needs no service."""

from ckpt_provider._engine.storage.s3_client import Clients
from tests.support import local_site, trees
from tests.support.training_run import TrainingRun


class _Site(local_site.LocalSite):
    def reach(self):
        return Clients(local_site.InProcessHost(may_start={"start_process"}), local_site.no_s3)


class Archived(TrainingRun):
    def __init__(self, site):
        super().__init__(site)
        self.archive = site.work / "archive"

    def copies(self):
        return trees.contents(self.archive)

    def upload(self, **arguments):
        return self.uploads(archive_root=self.archive, run_on="login", **arguments).finish()

    def gc(self, **arguments):
        return self.plan(**{"archive_root": self.archive, "keep_last": 1, "delete": True} | arguments)

    def restore(self, checkpoint, **arguments):
        return self.admin("restore", checkpoint, run_on="login", **arguments).finish()


def archived_run(folder):
    with _Site(folder) as site:
        yield Archived(site)
