"""One look at the cluster: a fixed number of commands, however many jobs are followed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ckpt_provider._engine.shell.host import Host, op
from ckpt_provider._engine.shell.session import Operation
from ckpt_provider._engine.slurm import answers, commands, complaints, parse
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.record import Record
from ckpt_provider._engine.slurm.states import End
from ckpt_provider._engine.slurm.submission import Ending, Evidence, Judgement, Submission, judge, needs_accounting

_TAIL_BYTES = 3000
_VAGUE = (End.FAILED, End.CANCELLED, End.LOST)


def slurm_log(folder: str, task: int | str) -> str:
    """Where Slurm's own messages go for a task whose script's output the wrapper sends elsewhere."""
    return f"{folder}/{task}.log"


def _read_records(submission: Submission) -> Operation:
    return op("records", folder=submission.folder, spans=submission.open.spans)


def _parse_records(texts: dict[str, str]) -> dict[int, Record]:
    return {int(task): Record.parse(answers.readable(text)) for task, text in texts.items()}


@dataclass
class Survey:
    host: Host
    now: float
    queues: dict[str | None, list[Row]]
    """The user's jobs, live and lately ended, by cluster."""
    extras: list[Any]
    _records: dict[str | None, dict[int, Record]]

    @classmethod
    async def take(
        cls,
        host: Host,
        submissions: Sequence[Submission],
        clusters: Iterable[str | None] = (),
        extras: Sequence[Operation] = (),
        max_age: float = 0,
    ) -> "Survey":
        """
        Read the queue, then the records, then run ``extras``, in one round trip.

        In that order, a job that the queue no longer shows has already written all that it will.
        """
        names = list({*clusters, *(each.cluster for each in submissions)})
        ours = [each for each in submissions if each.folder]
        results = iter(
            await host.call(
                *(commands.squeue(name, max_age) for name in names),
                *map(_read_records, ours),
                *extras,
            )
        )
        queues = {name: parse.squeue(answers.stdout("squeue", next(results))) for name in names}
        records = {each.folder: _parse_records(next(results)) for each in ours}
        return cls(host, host.now, queues, list(results), records)

    async def add_records(self, submission: Submission) -> None:
        """Take in a submission that the queue has only just revealed."""
        if submission.folder:
            self._records[submission.folder] = _parse_records(*await self.host.call(_read_records(submission)))

    def records(self, submission: Submission) -> dict[int, Record]:
        return self._records.get(submission.folder, {})

    async def judge(self, submissions: Sequence[Submission], patience: float) -> list[Judgement]:
        """Judge each submission, asking accounting only about what the queue has forgotten."""
        rows: dict[tuple[str | None, str | None], list[Row]] = defaultdict(list)
        for cluster, queue in self.queues.items():
            for row in queue:
                rows[cluster, row.job_id].append(row)
        forgotten: dict[str | None, set[str]] = defaultdict(set)
        for each in submissions:
            if each.job_id and needs_accounting(each, rows[each.cluster, each.job_id]):
                forgotten[each.cluster].add(each.job_id)
        accounts = {
            cluster: answers.accounting((await self.host.call(commands.sacct(cluster, ids)))[0])
            for cluster, ids in forgotten.items()
        }
        judgements = []
        for each in submissions:
            evidence = Evidence(rows[each.cluster, each.job_id], self.records(each), accounts.get(each.cluster, ()))
            judgements.append(judge(each, evidence, self.now, patience) if each.job_id else Judgement())
        await self._read_last_words(submissions, judgements)
        return judgements

    async def _read_last_words(self, submissions: Sequence[Submission], judgements: Sequence[Judgement]) -> None:
        """Fetch the log tails of doubtful ends. Slurm names there the causes that its states leave out."""
        doubtful: list[tuple[Ending, list[str]]] = []
        for submission, judgement in zip(submissions, judgements, strict=True):
            for task, ending in judgement.ended.items():
                if submission.folder and ending.node and (ending.state is not End.COMPLETED or not ending.row):
                    unit = ending.record.last if ending.record else None
                    logs = [unit.stdout, unit.stderr] if unit else []
                    doubtful.append((ending, list(dict.fromkeys([slurm_log(submission.folder, task), *logs]))))
        if not doubtful:
            return
        tails = iter(await self.host.call(*(op("tail", path=p, limit=_TAIL_BYTES) for _, ps in doubtful for p in ps)))
        for ending, paths in doubtful:
            slurms, *scripts = (answers.readable(next(tails)).strip() for _ in paths)
            ending.log_tail = "\n".join(filter(None, scripts)) or slurms
            said = ending.record and complaints.end_in_log(f"{slurms}\n{ending.log_tail}", ending.record.job_id)
            if said and (ending.state in _VAGUE or not ending.row):
                ending.state = said
