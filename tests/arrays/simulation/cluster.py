"""A model of Slurm and of our batch script. It answers Slurm's commands in their own words, and writes real files."""

import asyncio
import re
from dataclasses import dataclass, field
from pathlib import Path

from ckpt_provider._engine.ranges import Ranges
from tests.arrays.simulation.clock import now

LIVE = ("PENDING", "RUNNING")
SILENCE = "Socket timed out on send/recv operation"


@dataclass
class Quirks:
    """How a cluster differs from the next."""

    array_size: int = 1001
    submit_limit: int = 1000
    min_job_age: float = 300
    accounting: bool = True
    fixed_throttles: bool = False
    silence: float = 0
    """The chance that a command gets no answer, whether or not it was obeyed."""


@dataclass
class Task:
    index: int
    tiles: list[int]
    state: str = "PENDING"
    node: str = ""
    restarts: int = 0
    ended: float = 0
    accounted: float = 0
    """When accounting learns of its end."""
    process: asyncio.Task | None = None
    last_failed: bool = False


@dataclass
class Array:
    id: str
    name: str
    folder: Path
    throttle: int
    tasks: list[Task] = field(default_factory=list)
    thieves: int = 0

    def having(self, *states):
        return [task for task in self.tasks if task.state in states]


def _said(stdout="", stderr=""):
    return {"status": int(bool(stderr)), "stdout": stdout, "stderr": stderr}


class Cluster:
    def __init__(self, rng, quirks, tiles, seen, spawn):
        self.rng, self.quirks, self.tiles, self.seen, self.spawn = rng, quirks, tiles, seen, spawn
        self.arrays, self.on_the_way = {}, 0
        self.hits_thieves = self.thieves_hit = 0
        """The chance that a thief is ended or requeued at a stolen tile, and how often that has happened."""

    def tasks(self, *states):
        return [(array, task) for array in self.arrays.values() for task in array.having(*states)]

    def command(self, argv):
        program, *words = argv
        options = dict(word.lstrip("-").split("=", 1) for word in words if "=" in word)
        is_silent = program != "sinfo" and "config" not in words and self.rng.random() < self.quirks.silence
        if is_silent and program == "sbatch" and self.rng.random() < 0.5:
            self.spawn(self._land_late(self._read_submission(options, words[-1])))
        elif not is_silent or self.rng.random() < 0.5:
            answer = getattr(self, f"_{program}")(options, words)
        if is_silent:
            self.seen[f"silent {program}"] += 1
            return _said(stderr=f"{program}: error: {SILENCE}")
        return answer

    def _sinfo(self, options, words):
        return _said("ckpt|main*|1-00:00:00|n/a|64000\n")

    def _scontrol(self, options, words):
        if "config" in words:
            return _said(f"MaxArraySize = {self.quirks.array_size}\nMaxJobCount = 10000\n")
        if self.quirks.fixed_throttles:
            return _said(stderr="Access/permission denied")
        self.seen["raised throttle"] += 1
        array = self.arrays[options["JobId"]]
        array.throttle = int(options["ArrayTaskThrottle"])
        self._dispatch(array)
        return _said()

    def _sbatch(self, options, words):
        array = self._read_submission(options, words[-1])
        if not self._admit(array):
            self.seen["submit limit"] += 1
            return _said(stderr="sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed")
        return _said(f"{array.id}\n")

    def _read_submission(self, options, script):
        indices, _, throttle = options["array"].partition("%")
        array = Array("", options["job-name"], Path(script).parent, int(throttle))
        text = Path(script).read_text() if Path(script).exists() else "\nckpt_spans=()\nckpt_pack=1"
        ends = list(map(int, re.search(r"\nckpt_spans=\((.*)\)", text)[1].split()))
        tiles = list(Ranges.merged(zip(ends[::2], ends[1::2], strict=True)))
        pack = int(re.search(r"\nckpt_pack=(\d+)", text)[1])
        array.tasks = [Task(n, tiles[n * pack : (n + 1) * pack] if tiles else [n]) for n in Ranges.parse(indices)]
        array.thieves = int([*re.findall(r"\nckpt_thieves=(\d+)", text), 0][0])
        assert array.tasks[-1].index < self.quirks.array_size
        return array

    def _admit(self, array):
        if len(self.tasks(*LIVE)) + len(array.tasks) > self.quirks.submit_limit:
            return False
        array.id = str(len(self.arrays) + 1)
        self.arrays[array.id] = array
        self._dispatch(array)
        return True

    async def _land_late(self, array):
        self.on_the_way += 1
        await asyncio.sleep(self.rng.uniform(0, 120))
        self.on_the_way -= 1
        self.seen["late sbatch"] += self._admit(array)

    def _rows(self, arrays, state_of):
        """Tasks that never started share a row, which names none of them if they are a whole cancelled array."""
        for array in arrays:
            shared = {}
            for task in array.tasks:
                if not (state := state_of(task)):
                    continue
                if task.node or task.restarts:
                    yield array, str(task.index), state, task.node
                else:
                    shared.setdefault(state, []).append(task.index)
            for state, indices in shared.items():
                is_bare = state == "CANCELLED" and len(indices) == len(array.tasks)
                yield array, "" if is_bare else str(Ranges.of(indices)), state, ""

    def _squeue(self, options, words):
        if "%o" in options.get("format", ""):  # no job renames itself here
            return _said()
        horizon = now() - self.quirks.min_job_age
        rows = self._rows(
            self.arrays.values(), lambda task: (task.state in LIVE or task.ended > horizon) and task.state
        )
        return _said(
            "".join(
                f"ckpt|{array.id}|{indices or 'N/A'}|{state}|10:00|{node}|None|{array.name}\n"
                for array, indices, state, node in rows
            )
        )

    def _sacct(self, options, words):
        if not self.quirks.accounting:
            self.seen["no accounting"] += 1
            return _said(stderr="Slurm accounting storage is disabled")
        arrays = [self.arrays[job] for job in options["jobs"].split(",")]
        rows = self._rows(arrays, lambda task: "RUNNING" if task.accounted > now() else task.state)
        return _said(
            "".join(
                f"{array.id}{indices and f'_[{indices}]'}|{state}|10:00|{node or 'None assigned'}|0:0|{array.name}\n"
                for array, indices, state, node in rows
            )
        )

    def _scancel(self, options, words):
        job, _, indices = words[-1].partition("_")
        array = self.arrays[job]
        for task in array.having(*([options["state"]] if "state" in options else LIVE)):
            if array.name == options["name"] and (not indices or task.index in Ranges.parse(indices.strip("[]"))):
                self.seen["our scancel"] += 1
                self.end(array, task, "CANCELLED")
        return _said()

    def _dispatch(self, array):
        if array.having("PENDING"):
            self.spawn(self._start_some(array))

    async def _start_some(self, array):
        await asyncio.sleep(self.rng.choice([0, 1, 20, 90]) * self.rng.random())
        for task in array.having("PENDING")[: max(0, array.throttle - len(array.having("RUNNING")))]:
            task.state, task.node = "RUNNING", "n1"
            record = self._claim(array, task)
            if record is None:
                self.seen["job that ran nothing"] += 1
                self._note_end(array, task, "FAILED")
            else:
                task.process = self.spawn(self._batch_script(array, task, record))

    def end(self, array, task, state):
        """End a task from outside, or with PENDING requeue it. A node that fails lets it write nothing more."""
        if task.state == "RUNNING":
            task.process.cancel()
            tile = self.tiles.kill(task, cleans_up=state != "NODE_FAIL")
            if state != "NODE_FAIL":
                self._note(array, task, *([f"exit {tile} 143 {now():.0f}"] if tile else []), "end 143 TERM")
        if state == "PENDING":
            task.restarts, task.node = task.restarts + 1, ""
        self._note_end(array, task, state)

    def _note_end(self, array, task, state):
        task.state = state
        if state != "PENDING":
            task.ended, task.accounted = now(), now() + (self.rng.choice([0, 0, 100]) if task.node else 0)
        self._dispatch(array)

    def _claim(self, array, task):
        """As ckpt_claim does. Returns what the task has recorded before, or None if it may not run."""
        owner, closed, record = (array.folder / name for name in ("owner", "closed", f"{task.index}.rec"))
        if not array.folder.exists():
            return None
        if not owner.exists():
            owner.write_text(f"format 1 job {array.id};model\n")
        if owner.read_text().split()[3].partition(";")[0] != array.id:
            return None
        if task.restarts and closed.exists() and str(task.index) in closed.read_text().split():
            return None
        earlier = record.read_text() if task.restarts and record.exists() else ""
        self._note(
            array, task, *([] if earlier else ["format 1"]), f"job {array.id}{task.index:03} n1", "memory mem 100"
        )
        return earlier

    def _note(self, array, task, *lines):
        assert array.folder.exists(), f"job {array.id} was left behind, and its records were discarded"
        with open(f"{array.folder}/{task.index}.rec", "a") as record:
            record.write("".join(f"{line}\n" for line in lines))

    async def _batch_script(self, array, task, earlier):
        """As pack.sh does."""
        resume, status, task.last_failed = int([0, *re.findall(r"\nstart (\d+)", earlier)][-1]), 0, False
        own = (tile for tile in task.tiles if tile >= resume)
        for tile in self._with_stealing(array, task, resume) if array.thieves else own:
            self._note(array, task, f"start {tile} {now():.0f}", "stdout /dev/null")
            fate = await self.tiles.run(task, tile)
            self.tiles.stolen_timeouts[tile] += fate == "TIMEOUT" and tile not in task.tiles
            if fate in ("TIMEOUT", "OUT_OF_MEMORY"):
                return self.end(array, task, fate)
            self._note(array, task, f"exit {tile} {int(fate == 'FAILED')} {now():.0f}")
            task.last_failed = fate == "FAILED"
            status |= task.last_failed
        self._note(array, task, f"end {status}")
        return self._note_end(array, task, "FAILED" if status else "COMPLETED")

    def _with_stealing(self, array, task, resume):
        """The tiles that steal.sh runs. Now and then a thief finds that it has no time for more."""
        claims = array.folder / "claims"

        def claim(tile, text):
            is_free = not (claims / str(tile)).exists()
            if is_free:
                (claims / str(tile)).write_text(text)
            return is_free

        if resume and resume not in task.tiles:
            self.seen["requeue at a stolen tile"] += 1
        yield resume or task.tiles[0]
        yield from (tile for tile in task.tiles[1:] if claim(tile, ""))
        for victim in array.tasks if task in array.tasks[-array.thieves :] else ():
            for tile in reversed(victim.tiles[1:]):
                if task.last_failed or not (claims / "open").exists() or self.rng.random() < 0.03:
                    return
                if claim(tile, str(task.index)):
                    self.seen[f"stolen from {victim.state if victim.state in LIVE else 'an ended task'}"] += 1
                    if self.hits_thieves and self.rng.random() < self.hits_thieves:
                        self.spawn(self._hit(array, task))
                    yield tile

    async def _hit(self, array, task):
        await asyncio.sleep(0.5)
        if task.state == "RUNNING":
            self.thieves_hit += 1
            self.end(array, task, self.rng.choice(["PENDING", "PENDING", "NODE_FAIL", "PREEMPTED"]))
