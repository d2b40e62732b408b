"""Read the options that are repeated as ``NAME=VALUE``."""

from ckpt_provider._engine.slurm import options
from ckpt_provider.errors import InputError


def sbatch_options(named: dict[str, object], words: list[str] | None) -> dict[str, object]:
    result = {name: value for name, value in named.items() if value}
    for spelled, equals, value in (word.partition("=") for word in words or ()):
        if (name := options.canonical(spelled)) in result:
            raise InputError(f"sbatch's --{name} is given twice")
        result[name] = value if equals else True
    return result


def variables(words: list[str] | None) -> dict[str, str]:
    if not all("=" in word for word in words or ()):
        raise InputError("write --env as NAME=VALUE")
    return dict(word.split("=", 1) for word in words or ())


def spacings(words: list[str] | None) -> dict[str, str]:
    """Evals, each with the spacing of the steps that it runs on."""
    result: dict[str, str] = {}
    for name, equals, every in (each.strip().partition("=") for word in words or () for each in word.split(",")):
        if not name or name in result:
            raise InputError("name each eval of --require-evals once, as NAME or NAME=EVERY")
        result[name] = every if equals else "1"
    return result
