"""The models of a campaign's ledger. docs/state.md describes the stored form."""

import math
import posixpath
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from pydantic import ConfigDict, Field

from ckpt_provider._engine.agent.outputs import Template
from ckpt_provider._engine.arrays.attempt_history import ArrayOutline, AttemptHistory
from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.node_health import NodeRecord
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission, TaskResult
from ckpt_provider._engine.state.store import Stored
from ckpt_provider._engine.state.stored_part import StoredPart

# The causes of failure that are not ends in Slurm's terms.
NO_OUTPUT = "NO_OUTPUT"
"""Exit code 0, and no output."""
INVALID = "INVALID"
"""The output is below ``min_size``, or fails ``validate``."""
VANISHED = "VANISHED"
"""The output was there, and was gone at the end of the run."""


class Resources(StoredPart):
    """The memory and time of one tile. None means what the script asks for, or that the amount is unknown."""

    model_config = ConfigDict(frozen=True)

    memory_option: str | None = None
    megabytes: int | None = None
    minutes: int | None = None


class Failure(StoredPart):
    serial: int
    cause: str
    charged: bool
    """Whether it uses up one of the tile's attempts."""
    at: float
    job: str
    """Empty if the job succeeded, and its output later vanished or became invalid."""
    node: str = ""
    exit_code: int | None = None
    log: str = ""
    last_line: str = ""
    error: str | None = None
    """What its log says went wrong, if that is not ``last_line``."""
    detail: str = ""
    """Which output was looked at, and what is wrong with it."""
    resources: Resources = Field(Resources(), alias="had")
    refunded: bool = False
    """It was charged, until its node was found bad."""
    error_of: str = ""
    """The run in whose ``errors`` it counts, if any."""


class NodeTally(NodeRecord):
    """How tiles have fared on one node. The fields from ``tiles`` on are about its ``strikes``."""

    successes: int = 0
    failures: int = 0
    worked_at: float = 0
    """The last poll that saw a tile succeed there, or run on past the point at which others had failed."""
    tiles: Ranges = Ranges()
    suspected_at: float = 0
    first_serial: int = 0
    slowest_failure: int = 0
    """In seconds."""
    successes_since: int = 0
    streak: int = 0
    """The successes that began after the last failure."""

    def end_suspicion(self) -> None:
        if self.by_failures:  # what it did before it went bad no longer speaks for it
            self.successes = self.failures = 0
        self.strikes = self.slowest_failure = self.successes_since = self.streak = 0
        self.tiles, self.by_failures = Ranges(), False


class ArraySubmission(Submission):
    """An array that we submitted, or one job that we adopted from another tool."""

    run: str
    tiles: Ranges
    pack: int = 1
    indexed_by_tile: bool = False
    """Task ``i`` runs tile ``i``. Otherwise it runs the ``i``-th ``pack`` of ``tiles``."""
    validator: str = ""
    """A digest of the ``validate`` command that its jobs run, if any."""
    validates_only: bool = False
    """Its tiles have outputs, which its jobs only validate."""
    throttle: int = 1
    """The highest ``%N`` that Slurm may have. It only rises, so a delayed ``scontrol update`` is never too high."""
    told_throttle: int = 1
    throttle_is_fixed: bool = False
    """The site does not let us change it."""
    escalated: Resources = Field(Resources(), alias="raised")
    pack_minutes: int | None = None
    """The time limit, if we raised it to fit a pack."""
    thieves: int = 0
    """How many of its last tasks also run other tasks' tiles. See ``work_stealing.py``."""
    steal_minutes: int | None = None
    """The time limit that its thieves keep within."""
    settled: Ranges = Ranges()
    """With thieves: the tiles whose outcome is in the ledger."""
    started: dict[int, Ranges] = Field({}, exclude=True)
    """With thieves: the tiles that each task had started at the last poll."""
    is_retry: bool = False
    item_list: str = ""
    """In a sweep, the id of the list whose values its jobs have."""
    is_probe: bool = False
    """It is one retry, which is to show whether the script works on any node that is no suspect."""
    withdrawn: bool = False
    """We cancel its pending tasks, and that uses none of their tiles' attempts."""
    running: int = 0
    pending: dict[str, int] = {}
    awaiting_output: int = 0
    """Open tasks that are known to have ended, and so hold no slot."""

    @property
    def adopted(self) -> bool:
        return self.folder is None

    def is_controlled_by(self, user: str | None) -> bool:
        """Whether that user's runs may throttle and cancel it."""
        return not (self.adopted or self.is_anothers(user))

    @property
    def live(self) -> int:
        return len(self.open) - self.awaiting_output

    @property
    def slots(self) -> int:
        """The most tiles that it can have running, from now on."""
        return min(self.throttle, self.live)

    @property
    def tasks(self) -> int:
        return math.ceil(len(self.tiles) / self.pack)

    @property
    def held(self) -> Ranges:
        """The tiles that its open tasks are running, have run, or may yet run. No other job may have them."""
        has_thief = self.thieves and self.open and self.open.spans[-1][1] >= self.tasks - self.thieves
        return (self.tiles if has_thief else self.tiles_of(self.open)) - self.settled

    def tiles_of(self, tasks: Ranges) -> Ranges:
        if self.indexed_by_tile:
            return tasks
        return self.tiles.at(Ranges.merged((low * self.pack, (high + 1) * self.pack - 1) for low, high in tasks.spans))

    def tiles_by_task(self, tasks: Iterable[int]) -> dict[int, list[int]]:
        chosen = Ranges.of(tasks)
        tiles = list(self.tiles_of(chosen)) if chosen else []  # only the array's last pack can be short
        return {task: tiles[n * self.pack : (n + 1) * self.pack] for n, task in enumerate(chosen)}

    def tiles_of_ended(self, results: Mapping[int, TaskResult]) -> dict[int, list[int]]:
        """By task: the tiles that it ran, in order; and unless it succeeded, some that it did not get to."""
        packs = self.tiles_by_task(results)
        for task, own in packs.items() if self.thieves else ():
            result = results[task]
            started = (tile for tile in result.script_runs if tile in self.tiles)
            # Even a job with one tile of its own is judged as a pack, since it may have failed between tiles.
            others = (result.claimed or ()) if result.state is TerminalState.COMPLETED else self.tiles.first(2)
            packs[task] = list(dict.fromkeys([own[0], *started, *others]))
        return packs

    @property
    def outline(self) -> ArrayOutline:
        stolen = {n: taken for n, tiles in self.started.items() if (taken := tiles - self.tiles_of(Ranges.of([n])))}
        shape = self.model_dump(include={"is_array", "pack", "indexed_by_tile"})
        return ArrayOutline(job_id=str(self.job_id), tiles=self.tiles, stolen=stolen, **shape)


class Ceilings(NamedTuple):
    """How far a retry's request may grow, by what the user set and by what the partition has."""

    megabytes: int | None = None
    minutes: int | None = None
    node_megabytes: int | None = None
    partition_minutes: int | None = None


class RunSettings(StoredPart):
    """A run's arguments, fitted to the cluster's limits."""

    max_running: int
    max_attempts: int
    max_resubmits: int
    max_errors: int
    pack: int = 1
    pack_minutes: int | None = None
    output_wait: float = 60
    poll_interval: float = 60
    adopt_name: str | None = None
    cluster: str | None = None
    min_bytes: int = 0
    validator: str = ""
    """A digest of ``validate``."""
    array_size: int = 1001
    index_limit: int = 0
    """Tiles below this can be Slurm's own indices."""
    max_queued: int = 5000
    max_megabytes: int | None = None
    """Ceilings that the user set."""
    max_minutes: int | None = None
    node_megabytes: int | None = None
    """Ceilings that the partition sets."""
    partition_minutes: int | None = None
    item_list: str = ""
    """In a sweep, the id of the list that has this run's items."""
    left_out: Ranges = Ranges()
    """The items of that list that are not among the run's ``item_numbers``."""

    @property
    def ceilings(self) -> Ceilings:
        return Ceilings(self.max_megabytes, self.max_minutes, self.node_megabytes, self.partition_minutes)


class CampaignRun(StoredPart):
    """The part of one DAG run, or one command, in the campaign. In this package, a *run* is one of these."""

    caller: TaskAttempt
    settings: RunSettings = Field(alias="policy")
    tiles: Ranges
    since: int
    """Only failures with a higher serial count against this run."""
    started: float
    user: str | None = None
    done_at_start: int = 0
    unvalidated: Ranges = Ranges()
    """Outputs that this run's ``validate`` has yet to pass. Until then they are not done, for this run."""
    validated_again: Ranges = Ranges()
    finished: bool = False
    abandoned: bool = False
    """Another run found that this one has stopped polling."""
    added_to_full: Ranges = Ranges()
    removed_from_full: Ranges = Ranges()
    added_to_redo: Ranges = Ranges()
    earlier_resubmits: int = 0
    errors: int = 0
    last_error: str = ""
    accepted: bool = False
    """Slurm has accepted a submission, so a later refusal is not a typing mistake."""
    not_before: float = 0
    room: tuple[float, int] | None = None
    """When a submit limit last refused us, and how many tasks we have kept queued since."""
    unobtainable: list[Resources] = []
    probes: int = 0
    largest_pack: int | None = None
    """Set once the site has refused the time limit that a larger pack needs."""

    @property
    def pack(self) -> int:
        return min(self.settings.pack, self.largest_pack or self.settings.pack)


class SweepState(StoredPart):
    """What makes a campaign a sweep, whose tiles are the numbers of named items."""

    folder: str
    """Where the ledger is."""
    name_pattern: str
    """The latest run's ``item_output``, from the outputs' folder on."""
    item_list: str
    """The id of the latest list of items. It names every number that has been given out."""

    def list_path(self, item_list: str = "") -> str:
        return f"{self.folder}/items/{item_list or self.item_list}.jsonl"


class Ledger(Stored):
    FORMAT: ClassVar[int] = 3
    """Format 1 has no ``indexed_by_tile``, and 2 no ``thieves``, so their readers would take a task for other tiles."""

    output: str = ""
    full: Ranges = Ranges()
    done: Ranges = Ranges()
    suspect: Ranges = Ranges()
    """Tiles whose last attempt failed, and may have left a file."""
    redo: Ranges = Ranges()
    """Tiles that a person wants run again, until an attempt has ended."""
    tried: Ranges = Ranges()
    generation: int = 0
    """Rises with every tile that succeeds."""
    serial: int = 0
    arrays: list[ArraySubmission] = Field([], alias="batches")
    failures: dict[int, list[Failure]] = {}
    runs: dict[str, CampaignRun] = {}
    trace: AttemptHistory = AttemptHistory()
    nodes: dict[str, NodeTally] = {}
    nodes_since: int = 0
    """Failures up to this serial say nothing about nodes, since the script may have been mended after them."""
    unobtainable: dict[int, list[Resources]] = {}
    """For checkpoint jobs, which belong to no run: by tile, the raised requests that could not start."""
    usage: dict[str, RunUsage] = {}
    """By run. For checkpoint jobs, it is by their numbers."""
    sweep: SweepState | None = None

    @property
    def noun(self) -> str:
        return "item" if self.sweep else "tile"

    @property
    def outputs_folder(self) -> str:
        return TilePattern.parse(self.output).split_folder()[0]

    @property
    def shown_output(self) -> str:
        return posixpath.join(self.outputs_folder, self.sweep.name_pattern) if self.sweep else self.output

    @property
    def template(self) -> Template:
        """How the agent finds a tile's output."""
        if self.sweep:
            return {"folder": self.outputs_folder, "item_list": self.sweep.list_path()}
        return TilePattern.parse(self.output).template

    def output_of(self, tile: int) -> str:
        """For a message. One about an item begins with its name, which is its output."""
        return "its output" if self.sweep else TilePattern.parse(self.output).template.format(tile=tile)

    def add_failure(self, tile: int, failure: Failure) -> None:
        self.serial = failure.serial = self.serial + 1
        self.failures.setdefault(tile, []).append(failure)

    def done_for(self, run: CampaignRun) -> Ranges:
        return self.done - run.unvalidated

    @property
    def max_running(self) -> int:
        """Runs that overlap share one cap: the lowest."""
        caps = [run.settings.max_running for run in self.runs.values() if not (run.finished or run.abandoned)]
        return min(caps or [run.settings.max_running for run in self.runs.values()])

    @property
    def wanted(self) -> Ranges:
        """The tiles whose outputs ``done`` must account for. A run that has stopped polling may yet come back."""
        return Ranges.union([self.full, *(run.tiles for run in self.runs.values() if not run.finished)])

    @property
    def in_flight(self) -> Ranges:
        return Ranges.union(array.held for array in self.arrays)
