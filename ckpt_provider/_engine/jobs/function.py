"""Turn a call of a Python function into a job's script, and fetch what it returned. Nothing is pickled."""

import __future__

import asyncio
import base64
import builtins
import dis
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from types import CodeType
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import structure
from ckpt_provider._engine.jobs import function_runner, results
from ckpt_provider._engine.jobs.job import Job, JobResult
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError

MAX_BYTES = 2 << 20
"""Of the arguments, and of the return value, as JSON."""
_NFS_PAUSES = (0, 1, 2, 4, 8, 15, 30)


class _Interpreter(Arguments):
    python: list[str] = ["python3"]


def script_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], python: object
) -> dict[str, Any]:
    """The ``command`` and ``script_args`` of the job that makes this call."""
    words = structure(python) or "python3"
    program, *rest = _Interpreter.read(python=words if isinstance(words, list | tuple) else [words]).python
    call = _definition(function) | {"args": list(args), "kwargs": dict(kwargs)}
    _check_arguments({**{str(number): each for number, each in enumerate(args, 1)}, **kwargs})
    # Encoded, no text of the user's can be mistaken for a directive, a command or a line end.
    encoded = base64.b64encode(json.dumps(call, default=_plain).encode()).decode()
    runner = resources.files(__package__).joinpath("function_runner.py").read_text("utf-8")
    # sh runs the second line, and Python takes it for a string.
    start = f'#!/bin/sh\n"exec" "env" "PYTHONUNBUFFERED=1" "{"$HOME/" * program.startswith("~/")}$@" "$0"\n'
    return {"command": f'{start}{runner}\nmain("{encoded}")\n', "script_args": [program.removeprefix("~/"), *rest]}


@dataclass(frozen=True)
class Returned(JobResult):
    value: Any = None


async def step(job: Job, request: JobRequest) -> JobResult | None:
    """Take the next step of the job that makes a call. Its result has the value, unless the call was skipped."""
    result = await job.step(request)
    if not result or result.done_before:
        return result
    assert job.store.value.job
    try:
        return Returned(result.reference, value=await returned(job.host, job.store.value.job))
    except JobFailedError as error:
        await job.fail(str(error))
        raise


async def returned(host: Host, job: JobSubmission) -> Any:
    """What the function of a job that has succeeded returned."""
    path = f"{job.folder}/{function_runner.RETURNED}"
    for pause in _NFS_PAUSES:
        await asyncio.sleep(pause)
        if (text := await host.one(api.read, path=path, limit=MAX_BYTES + 1)) is not None:
            break
    else:
        raise JobFailedError(f"job {job.reference} exited 0, but its function did not return: there is no {path}")
    if len(text) > MAX_BYTES:
        advice = "Have the function save so large a value in a file, and return the path"
        raise GaveUpError(f"the function returned more than {MAX_BYTES >> 20} MiB of JSON. It is in {path}. {advice}")
    try:
        return results.from_json(text)
    except ValueError:
        raise GaveUpError(f"{path}, which holds what the function returned, is damaged") from None


def _definition(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isfunction(function) or function.__name__ == "<lambda>" or hasattr(function, "__wrapped__"):
        raise InputError("@task.slurm must stand directly above a def, since only that text is sent to the cluster")
    code = function.__code__
    try:
        lines, line = inspect.getsourcelines(function)
        call = {"name": code.co_name, "file": code.co_filename, "line": line, "source": "".join(lines)}
        call["lazy_annotations"] = bool(code.co_flags & __future__.annotations.compiler_flag)
        module = function_runner.compiled(call)
    except (OSError, SyntaxError) as error:
        raise InputError(f"the function {code.co_name} cannot be sent to the cluster: {error}") from None
    loaded, stored = (set(_names(module, f"{verb}_GLOBAL", f"{verb}_NAME")) for verb in ("LOAD", "STORE"))
    on_the_node = vars(builtins).keys() - function.__globals__.keys() - set(code.co_freevars)
    if outside := sorted(loaded - stored - on_the_node - {"__name__", "__annotations__"}):
        raise InputError(
            f"the function {code.co_name} uses {', '.join(outside)} from outside itself, but only its own text is sent "
            "to the cluster. Import modules and define helpers inside it, and pass values as arguments"
        )
    return call


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, *operations)


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    size = 0
    for name, value in arguments.items():
        try:
            size += len(json.dumps(value, default=_plain))
        except (TypeError, ValueError) as error:
            raise InputError(f"argument {name}: {error}. Pass text, numbers, lists and dicts") from None
    if size > MAX_BYTES:
        raise InputError(f"the arguments are more than {MAX_BYTES >> 20} MiB of JSON; pass the path of a file instead")


def _plain(value: Any) -> Any:
    """Airflow gives the results of a mapped task, and a run's params, in containers of its own."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    return function_runner.plain(value)
