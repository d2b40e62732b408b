"""Move the evals of saves that have left the folder to ``records/``, so that the catalog stays small."""

from collections.abc import Collection
from typing import Any

from pydantic import Field

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Stored, decode, encode
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall

Save = tuple[str, str]
"""A checkpoint's name, and the id of one save of it."""


class _Records(Stored):
    jobs: list[EvalJob] = Field(alias="errands")


def path(folder: RunFolder, save: Save) -> str:
    return f"{folder.state}/records/{digest(*save)}.json"


def move_out(folder: RunFolder, saves: Collection[Save]) -> list[AgentCall[Any]]:
    """Take these saves' jobs out of the catalog. Commit it with the returned calls, which store their evals."""
    catalog = folder.catalog
    writes = [
        op(api.write, path=path(folder, save), text=encode(_Records(jobs=evals)))
        for save, jobs in catalog.evals_by_save().items()
        if save in saves and (evals := [each for each in jobs if each.state != "due"])
    ]
    catalog.jobs = {n: each for n, each in catalog.jobs.items() if (each.checkpoint, each.save) not in saves}
    return writes


async def load(folder: RunFolder, saves: Collection[Save]) -> None:
    """Put the evals of saves that have come back in the catalog again, in memory."""
    catalog = folder.catalog
    known = {(each.checkpoint, each.save) for each in catalog.jobs_of(EvalJob).values()}
    if not (paths := [path(folder, save) for save in saves if save not in known]):
        return
    for place, text in zip(paths, await folder.host.call(*(op(api.read, path=each) for each in paths)), strict=True):
        for job in decode(_Records, text, place).jobs if text is not None else ():
            catalog.add_job(job)
