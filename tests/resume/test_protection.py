"""How long a collection spares the checkpoint that a training job was given."""

import shutil
import time

import pytest

from ckpt_provider._engine.checkpoints.resume.latest import Latest, LatestRequest, find_start
from tests.support import trees
from tests.support.driver import Run


class GiveToAJob(Latest):
    async def step(self, request):
        return await find_start(self, request, gets_a_job=lambda _: True)


@pytest.mark.parametrize(
    ("policy", "taken"), [({"keep_last": 1}, "deleted"), ({"keep_last": 9, "slim": "optimizer*:1"}, "slimmed")]
)
def test_touching_checkpoints_does_not_end_it_but_finishing_a_crashed_save_does(archived, policy, taken):
    archived.save("hf", 1, 2)
    shutil.copytree(archived.root, archived.archive)
    archived.crash("hf", 3)
    request = LatestRequest.read(path=archived.root / "checkpoint-1")
    Run(archived.site.portal, archived.reach.cluster, GiveToAJob, request).finish()
    touched = {name: content for name, content in archived.contents().items() if name.startswith("checkpoint-2/")}
    trees.write(archived.root, touched, time.time() + 1)
    assert archived.gc(proof="size", **policy)[taken] == []
    archived.save("hf", 3, at=time.time() + 2)
    assert "checkpoint-1" in archived.gc(proof="size", hash_wait=300, **policy)[taken]
