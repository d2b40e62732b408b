"""A training run's folder at one moment: its checkpoints, and what its pointers name."""

from dataclasses import dataclass, field

from ckpt_provider._engine.checkpoints.layouts.model import Layout

_REASONS_SHOWN = 3


@dataclass
class Checkpoint:
    name: str
    """For a group of files, their name without the part in which they differ."""
    step: int | None
    members: dict[str, str] = field(default_factory=dict)
    """The files or folders that make it up, each with a hash that changes when anything in it does."""
    series: str = ""
    unit: str = "step"
    load_name: str = ""
    """What stands for it in the path that a loader is given."""
    size: int = 0
    allocated: int = 0
    """Its size without the holes of sparse files."""
    sound_bytes: int = 0
    """The size of those of its files in which nothing was found wrong."""
    fault: str = ""
    """Damage that its files show, whether or not the layout takes it for complete."""
    saved: float = 0
    """When its save ended."""
    changed: float = 0
    """When anything in it was last written."""
    save: str = ""
    """An id that differs each time that the trainer saves under this name."""
    signature: str = ""
    """Lets ``save_matching`` recognise the save after a copy or a loss of files has changed its id."""
    has_lost_files: bool = False
    """It holds fewer files than when a record of this same save was made."""
    incomplete_reason: str = ""
    too_recent: bool = False
    """It is incomplete only because it was written too recently to tell whether its save has ended."""
    in_doubt: bool = False
    """It may be whole after all, so it is never removed as incomplete."""
    damaged: bool = False
    """It is incomplete because of its files, and not because of a marker or a pointer."""
    resume_warning: str = ""
    """What to warn of when resuming from it, although it counts as complete."""
    unreadable: bool = False
    read_only: bool = False
    being_written: bool = False
    """Something, perhaps not the trainer, has just written to it."""
    resumable: bool = True
    """False if it holds weights alone."""
    dropped_bytes: int = 0
    """The size of the files that slimming has dropped from it. ``size`` leaves them out."""
    slimmed_by: tuple[str, ...] = ()
    """The globs that it was slimmed by, unless that was cut short."""
    may_be_latest: bool = False
    keep_reasons: list[str] = field(default_factory=list)
    """Why its name or its files require that it stays."""
    in_series: bool = True
    """False for a fixed name such as ``last``, which the keep rules do not count."""
    metrics: dict[str, float] = field(default_factory=dict)
    found_files: dict[str, float] = field(default_factory=dict)
    """When each file that was looked for was written, by its glob."""
    link_targets: set[str] = field(default_factory=set)
    """The entries of the run's folder that links in it lead to."""

    @property
    def complete(self) -> bool:
        return not self.incomplete_reason

    @property
    def slimmed(self) -> bool:
        return self.dropped_bytes > 0

    @property
    def unusable_reason(self) -> str:
        """Why training cannot resume from it; empty if it can."""
        return self.incomplete_reason or (
            "" if self.resumable else "is slimmed" if self.slimmed else "holds weights alone"
        )

    @property
    def by_step(self) -> tuple[int, float, str]:
        return -1 if self.step is None else self.step, self.saved, self.name

    @property
    def by_time(self) -> tuple[float, int, str]:
        return self.saved, -1 if self.step is None else self.step, self.name


@dataclass
class Snapshot:
    root: str
    now: float
    layout: Layout | None = None
    """None if nothing in the folder is a checkpoint."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """In the order of their steps."""
    unrecognised: list[str] = field(default_factory=list)
    delete_blockers: list[str] = field(default_factory=list)
    """Why nothing here may be deleted until a person has allowed it."""
    pointer_texts: dict[str, str | None] = field(default_factory=dict)
    pointer_targets: dict[str, list[str]] = field(default_factory=dict)
    """The checkpoints that each pointer or link names."""
    resume_targets: list[str] = field(default_factory=list)
    """The checkpoints that the trainer itself would resume from."""
    pointer_mtime: float = 0
    """When the pointer to ``resume_targets`` was written."""
    pointer_errors: list[str] = field(default_factory=list)
    """Pointers that cannot be read or lead nowhere. While there are any, nothing is deleted."""
    empty_pointers: list[str] = field(default_factory=list)
    """The pointer files that are empty, if those are all of the ``pointer_errors``."""
    disk: dict[str, int] = field(default_factory=dict)

    def warnings(self) -> dict[str, str]:
        """By topic, what a person should hear about saves that are in doubt or damaged."""
        settle = self.layout.settle_seconds if self.layout else 0
        still = [each for each in self.checkpoints if not each.too_recent and self.now - each.changed >= settle]
        newest = {each.series: each.by_step for each in self.checkpoints if not each.unusable_reason}
        doubted = [each for each in still if each.in_doubt]
        # Once a later save is whole, a damaged one costs no training.
        damaged = [e for e in still if e.damaged and not e.in_doubt and e.by_step >= newest.get(e.series, e.by_step)]
        found = {}
        if doubted:
            found["doubt"] = (
                f"Checkpoints in {self.root} are in doubt, so they stay and do not count: {_reasons(doubted)}. "
                "Restore what is missing, or remove them"
            )
        if damaged:
            found["damaged"] = f"The newest checkpoints in {self.root} are damaged: {_reasons(damaged)}"
        return found

    def by_series(self) -> dict[str, list[Checkpoint]]:
        series: dict[str, list[Checkpoint]] = {}
        for each in self.checkpoints:
            series.setdefault(each.series, []).append(each)
        return series

    def named(self, name: str) -> Checkpoint | None:
        """The checkpoint of this name, member or step."""
        name = name.strip().rstrip("/").rpartition("/")[2]
        found = [each for each in self.checkpoints if name == each.name or name in each.members]
        found = found or [each for each in self.checkpoints if name == str(each.step)]
        return found[0] if len(found) == 1 else None

    def path_of(self, checkpoint: Checkpoint) -> str:
        return f"{self.root.rstrip('/')}/{checkpoint.load_name}"


def _reasons(checkpoints: list[Checkpoint]) -> str:
    more = f"; and {len(checkpoints) - _REASONS_SHOWN:,} older" if len(checkpoints) > _REASONS_SHOWN else ""
    return "; ".join(f"{each.name} {each.incomplete_reason}" for each in reversed(checkpoints[-_REASONS_SHOWN:])) + more
