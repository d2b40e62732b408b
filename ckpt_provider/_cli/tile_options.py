"""The options of ``ckpt tiles``. Those that are fields of ``tiled_array``'s form have its defaults."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option


@dataclass(frozen=True)
class Place:
    """What names a campaign."""

    directory: Annotated[
        str, Option("-d", "--directory", metavar="DIR", help="The campaign's main folder, where its jobs run.")
    ] = "./"
    output_dir: Annotated[
        str | None,
        Option("-wd", "--output-dir", metavar="DIR", help="The outputs' folder. By default work in the main folder."),
    ] = None
    tilefile: Annotated[
        str, Option("-tf", "--tilefile", metavar="TEXT", help="How an output's name begins. The number follows.")
    ] = "scola_tile"
    extension: Annotated[str, Option(metavar="TEXT", help="How an output's name ends.")] = ".h5"
    tile_output: Annotated[
        str | None,
        Option(metavar="PATH", help="In place of the three above: a tile's output, such as out/tile{tile}.h5."),
    ] = None
    workdir: Annotated[
        str | None,
        Option(metavar="DIR", help="With --tile-output, the same as -d. Without, as in the sCOLA script, -wd."),
    ] = None


@dataclass(frozen=True)
class Script:
    slurmdir: Annotated[
        str | None,
        Option(
            "-sd", "--slurmdir", metavar="DIR", help="The script's folder. By default slurm_scripts in the main one."
        ),
    ] = None
    slurmfile: Annotated[str, Option("-sf", "--slurmfile", metavar="NAME", help="The Slurm script of one tile.")] = (
        "scola_sCOLA.sh"
    )
    script_path: Annotated[str | None, Option(metavar="PATH", help="In place of the two above: the script.")] = None
    no_placeholder: Annotated[bool, Option("--no-placeholder", help="Replace no text in the script.")] = False
    memory: Annotated[str | None, Option(metavar="SIZE", help="In place of the script's --mem.")] = None
    time: Annotated[str | None, Option("--time", metavar="LIMIT", help="In place of the script's --time.")] = None
    partition: Annotated[str | None, Option(metavar="NAME", help="In place of the script's --partition.")] = None
    options: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="Any other option of sbatch. May be repeated.")
    ] = None
    env: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the tiles. May be repeated.")
    ] = None


@dataclass(frozen=True)
class Selection:
    tiles_per_dim: Annotated[
        int | None,
        Option(
            "-Nt",
            "--tiles-per-dim",
            "--N_tiles",
            min=1,
            max=215,
            metavar="N",
            help="Tiles along one side of the cube. By default 4, unless --tile-output is given "
            "or the script has an --array line.",
        ),
    ] = None
    tiles: Annotated[str | None, Option(metavar="RANGES", help="Only these tiles, such as 3,17,200-260.")] = None
    all_tiles: Annotated[
        str | None, Option(metavar="RANGES", help="In place of -Nt: every tile of the campaign, such as 0-99.")
    ] = None
    reset_all_tiles: Annotated[
        bool, Option("--reset-all-tiles", help="Drop from the campaign the other tiles that earlier runs gave it.")
    ] = False
    jobname: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Adopt your queued jobs of this name and a tile's number. "
            "By default sCOLA_, unless --tile-output is given.",
        ),
    ] = None
    adopt_name: Annotated[
        str | None, Option(metavar="PATTERN", help="In place of --jobname: the jobs' name, with {tile}.")
    ] = None


@dataclass(frozen=True)
class Tuning:
    """The arguments that reach the engine as they are."""

    redo: Annotated[
        str | None, Option(metavar="RANGES", help="Tiles to run although they have an output, which is moved aside.")
    ] = None
    placeholder: Annotated[str, Option(metavar="TEXT", help="What stands for the tile's number in the script.")] = "BOX"
    min_size: Annotated[
        str | None, Option(metavar="SIZE", help="Run a tile again if its output is smaller than this, such as 1M.")
    ] = None
    validate: Annotated[
        str | None, Option(metavar="BASH", help="Run a tile again if this fails. It gets $TILE and $TILE_OUTPUT.")
    ] = None
    script_args: Annotated[
        list[str] | None, Option(metavar="WORD", help="An argument for the script. May be repeated.")
    ] = None
    max_running: Annotated[
        int | None,
        Option(metavar="N", help="The most tiles that run at once. By default the %N of the script's --array, or 48."),
    ] = None
    max_attempts: Annotated[int, Option(metavar="N", help="Attempts for each tile.")] = 3
    max_resubmits: Annotated[
        int | None, Option(metavar="N", help="Retries in all. By default 10% of the tiles, and at least 10.")
    ] = None
    max_errors: Annotated[int, Option(metavar="N", help="Submissions that may fail before no more are made.")] = 10
    max_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Memory doubles after a tile runs out, up to this. By default 4 times.")
    ] = None
    max_time: Annotated[
        str | None, Option(metavar="LIMIT", help="Time doubles after a tile runs out, up to this. By default 4 times.")
    ] = None
    tiles_per_job: Annotated[int, Option(metavar="N", help="Tiles that one job runs in turn.")] = 1
    output_wait: Annotated[
        float, Option(metavar="SECONDS", help="How long an output may take to show after its tile has exited 0.")
    ] = 60
    submit_interval: Annotated[
        float, Option("--sleep", "--submit-interval", metavar="SECONDS", help="The pause between arrays.")
    ] = 1
    report_every: Annotated[
        int, Option("--report-every", "--check-every", metavar="N", help="Tiles between lines of progress.")
    ] = 100
