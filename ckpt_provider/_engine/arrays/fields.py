"""The arguments of a campaign."""

import math
from typing import Annotated, Any

from ckpt_provider._engine.config.fields import ReadBy, argument
from ckpt_provider._engine.config.parsing import Elapsed, FreeText, size_in_bytes
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider._engine.slurm.fields import ScriptFields

TILES_PER_DIM = 4


def _megabytes(value: Any) -> int:
    if not (amount := units.megabytes(str(value))):
        raise ValueError(f"cannot read the size {value!r}; write it like 64G")
    return math.ceil(amount)


def _minutes(value: Any) -> int:
    if not (amount := units.minutes(f"{value}s" if isinstance(value, Elapsed) else str(value))):
        raise ValueError(f"cannot read the time {value!r}; write it like 12:00:00")
    return amount


def _size_or_count(value: Any) -> int:
    return int(value) if str(value).isdecimal() else size_in_bytes(value or 0)


def _placeholder(value: Any) -> Any:
    return "" if str(value).lower() in ("off", "false") else value


class _NumberingFields(ScriptFields):
    script_path: str | None
    """The batch script that makes one tile, as a path on the cluster."""
    tile_output: str = argument(metavar="PATH")
    """The path that a tile writes, with ``{tile}`` or ``{tile:04d}`` for its number. It identifies the campaign."""
    all_tiles: Ranges | None = None
    """Every tile of the campaign, such as ``0-99``. By default the script's ``#SBATCH --array`` line gives them."""
    tiles: Ranges = Ranges()
    """Run only these tiles, such as ``3,17,200-260``. By default every tile of the campaign that has no output runs."""
    redo: Ranges = Ranges()
    """Run these tiles again although they have an output. The old output is moved aside."""
    reset_all_tiles: bool = False
    """Make the campaign exactly ``all_tiles``. Without this, it keeps every tile that it was ever given."""
    placeholder: Annotated[str, ReadBy(_placeholder)] = "BOX"
    """The text in the script that is replaced by the tile's number, or ``off`` to replace nothing.
    ``$SLURM_ARRAY_TASK_ID`` and ``$TILE`` hold the number too."""


class CampaignFields(ScriptFields):
    """What tiles and sweeps share. A field that is added here is also in their commands and their forms."""

    min_size: Annotated[int, ReadBy(_size_or_count, "SIZE")] = argument("")
    """The smallest size of a good output, such as ``1M`` or a count of bytes. A smaller output is moved aside, and its
    tile runs again."""
    validate_command: FreeText = argument("", alias="validate", metavar="BASH")
    """Bash that exits 0 if the output ``$TILE_OUTPUT`` of tile ``$TILE`` is good. It runs on a compute node, once for
    each output. An output that fails is moved aside, and its tile runs again."""
    max_running: int | None = argument(None, ge=1)
    """The most tiles that run at once. By default it is the ``%N`` of the script's ``--array`` line, or else 48."""
    max_attempts: int = argument(3, ge=1)
    """How many times a tile may be tried. A try that ends in preemption or a node failure does not count."""
    max_resubmits: int | None = argument(None, ge=0)
    """How many retries all tiles together may use before the script is taken to be broken. By default it is 10% of
    the tiles, and at least 10."""
    max_errors: int = argument(10, ge=0)
    """How many submissions may fail, or be cancelled before they start, until no more are made."""
    max_memory: Annotated[int, ReadBy(_megabytes, "SIZE")] | None = None
    """A tile that runs out of memory is retried with twice as much, up to this size, such as ``64G``. By default the
    ceiling is 4 times what it first had."""
    max_time: Annotated[int, ReadBy(_minutes, "LIMIT")] | None = None
    """A tile that runs out of time is retried with twice as much, up to this limit, such as ``12:00:00``. By default
    the ceiling is 4 times what it first had."""
    output_wait: float = argument(60, ge=0)
    """The seconds that an output may take to appear after its tile has exited 0."""
    submit_interval: float = argument(0, ge=0, flags=("--sleep",))
    """The seconds between submissions. One submission is a whole job array."""
    report_every: int = argument(1, ge=1, flags=("--check-every",))
    """Log the progress each time this many more tiles are done, and at least once a minute."""


class TileFields(CampaignFields, _NumberingFields):
    """A field that is added here is also an option of ``ckpt tiles run``, and a field of the ``tiled_array`` form."""

    tiles_per_job: int = argument(1, ge=1, le=10_000)
    """How many tiles one job runs in turn. Raise it for tiles that take seconds. The time limit grows to match."""
    adopt_name: str | None = argument(None, metavar="PATTERN")
    """The name, with ``{tile}``, of jobs that another tool has queued. Their tiles are not submitted again."""


class ScolaFields(TileFields):
    """What the ``tiled_array`` form and ``ckpt tiles`` add, with the names and defaults of sCOLA's submit script."""

    directory: str = argument("./", metavar="DIR", flags=("-d",))
    """The campaign's main folder, in which its jobs run."""
    output_dir: str | None = argument(None, metavar="DIR", flags=("-wd",))
    """The folder that the tiles write to, which must exist. By default it is ``work`` in the main folder."""
    tilefile: str = argument("scola_tile", flags=("-tf",))
    """How an output's name begins. The tile's number follows."""
    extension: str | None = ".h5"
    """How an output's name ends."""
    slurmdir: str | None = argument(None, metavar="DIR", flags=("-sd",))
    """The folder of the Slurm scripts. By default it is ``slurm_scripts`` in the main folder."""
    slurmfile: str = argument("scola_sCOLA.sh", metavar="NAME", flags=("-sf",))
    """The name of the Slurm script that makes one tile."""
    tiles_per_dim: int = argument(TILES_PER_DIM, ge=1, le=215, flags=("-Nt", "--N_tiles"))
    """For a cube, the number of tiles along one side: 16 means tiles 1 to 4096."""
    jobname: str | None = "sCOLA_"
    """Your queued jobs that have this name plus a tile's number are adopted, so their tiles are not submitted again."""
    memory: str | None = argument(None, metavar="SIZE")
    """Use this in place of the script's ``--mem``, such as ``16G``."""
    time: str | None = argument(None, metavar="LIMIT")
    """Use this in place of the script's ``--time``, such as ``2:00:00``."""
    partition: str | None = argument(None, metavar="NAME")
    """Use this in place of the script's ``--partition``."""
    submit_interval: float = 1
    report_every: int = 100
