"""The list of commands."""

from typing import Annotated

import typer

from ckpt_provider import __version__
from ckpt_provider._cli import admin, demo, doctor, gc, init, latest, ls, stages, sweep, tiles, verify
from ckpt_provider._cli.command import command, group

app = group("Run Slurm work and look after checkpoints, from a login node or through --ssh, with no Airflow running.")
app.add_typer(tiles.app, name="tiles")
app.add_typer(sweep.app, name="sweep")
for function in (
    *(ls.ls, latest.latest, stages.upload, stages.eval, verify.verify, gc.gc),
    *(admin.pin, admin.unpin, admin.release, admin.restore, admin.accept_loss),
    *(doctor.doctor, init.init, demo.demo),
):
    command(app)(function)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ckpt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="ckpt")
