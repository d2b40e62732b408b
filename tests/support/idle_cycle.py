"""Run the scheduled checkpoint DAGs, and count what they ask of the cluster and of S3."""

import contextlib
import os
from collections import Counter
from unittest import mock

from botocore.client import BaseClient

from ckpt_provider._engine.agent import server
from ckpt_provider._engine.checkpoints import idle
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._sandbox.daemons import wait_until

DAGS = ("checkpoint_lifecycle", "checkpoint_gc")


def selected(inline, dag_id, **conf):
    outcome = inline.run(dag_id, **conf)
    assert outcome.dag_state == "success"
    return outcome.xcoms["select", "return_value"]


def settle(inline):
    for _ in range(6):
        if not any([selected(inline, dag_id) for dag_id in DAGS]):  # noqa: C419
            return
    raise AssertionError("the folders never became idle")


def cost(inline, site, dag_id):
    """Of one DAG run."""

    def logins():
        return (site.sshd.folder / "sshd.log").read_text().count("Accepted publickey")

    before, commands = logins(), len(site.calls())
    with mock.patch.object(BaseClient, "_make_api_call", autospec=True, side_effect=BaseClient._make_api_call) as s3:
        outcome = inline.run(dag_id)
    assert outcome.dag_state == "success"
    return {
        "logins": logins() - before,
        "mapped tasks": sum(index >= 0 for _, index, _ in outcome.instances),
        "S3 requests": s3.call_count,
        "Slurm commands": len(site.calls()) - commands,
    }


@contextlib.contextmanager
def file_calls():
    """Counts this process's calls that list, open or stat."""
    counts, names = Counter(), ("stat", "lstat", "scandir", "listdir", "open", "statvfs")

    def counted(name, function):
        def call(*arguments, **keywords):
            counts[name] += 1
            return function(*arguments, **keywords)

        return call

    with mock.patch.multiple(os, **{name: counted(name, getattr(os, name)) for name in names}):
        yield counts


def calls_of_a_stamp(root):
    request = {"id": 0, "operations": [idle.stamp(str(root), LayoutChoice(), ())]}
    wait_until(lambda: server.answer(request)["results"][0], "the clock to tick", every=0.01)
    with file_calls() as counts:
        assert server.answer(request)["results"][0]
    return counts.total()
