"""
Tie operators and sensors to their request models, and store the arguments that several of them share.

Each group of shared arguments is a BaseOperator, since only those get ``default_args`` and can be mapped.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import BaseOperator

from ckpt_provider._engine.config.fields import Fields, declared
from ckpt_provider._engine.config.task_fields import TaskFields

_Operator = TypeVar("_Operator", bound=type[BaseOperator])


def takes(request: type[Fields], *, untemplated: Collection[str] = ()) -> Callable[[_Operator], _Operator]:
    """Make the request's arguments template fields of an operator, and add their help to its docstring."""

    def decorate(operator: _Operator) -> _Operator:
        operator._request_type = request  # type: ignore[attr-defined]
        taken = constructor_defaults(operator)
        arguments = {name: each for name, each in (declared(request) | declared(TaskFields)).items() if name in taken}
        operator.template_fields = (*operator.template_fields, *(name for name in arguments if name not in untemplated))
        explained = "".join(each.__doc__ or "" for each in operator.__mro__)
        lines = [
            textwrap.fill(f":param {name}: {each.help}", 116, subsequent_indent="    ", break_on_hyphens=False)
            for name, each in arguments.items()
            if f":param {name}:" not in explained
        ]
        own = inspect.cleandoc(operator.__doc__ or "")
        operator.__doc__ = "\n".join([own if "\n:" in own else f"{own}\n", *lines])
        return operator

    return decorate


def constructor_defaults(kind: type) -> dict[str, Any]:
    """The arguments that a class and its bases in this package take, each with its default."""
    found: dict[str, Any] = {}
    for each in kind.__mro__:
        if each.__module__.startswith("ckpt_provider"):
            for name, parameter in inspect.signature(inspect.getattr_static(each, "__init__")).parameters.items():
                if name not in ("self", "kwargs"):
                    found.setdefault(name, parameter.default)
    return found


class ScriptArguments(BaseOperator):
    """Stores the arguments that say which script to run."""

    template_fields_renderers = {"command": "bash", "options": "json", "env": "json"}

    def __init__(
        self,
        *,
        script_path: str | None = None,
        local_script: str | PathLike[str] | None = None,
        command: str | None = None,
        script_args: Sequence[str] | None = None,
        workdir: str | None = None,
        options: Mapping[str, Any] | str | None = None,
        env: Mapping[str, Any] | str | None = None,
        image: str | None = None,
        container: str = "auto",
        mounts: Sequence[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.script_path = script_path
        self.local_script = local_script
        self.command = command
        self.script_args = script_args
        self.workdir = workdir
        self.options = options
        self.env = env
        self.image = image
        self.container = container
        self.mounts = mounts


class CampaignArguments(ScriptArguments):
    """Stores the arguments that tiles and sweeps share."""

    template_fields_renderers = ScriptArguments.template_fields_renderers | {"validate": "bash"}

    def __init__(
        self,
        *,
        min_size: int | str | None = None,
        validate: str | None = None,
        max_running: int | str | None = None,
        max_attempts: int | str = 3,
        max_resubmits: int | str | None = None,
        max_errors: int | str = 10,
        max_memory: str | None = None,
        max_time: str | None = None,
        output_wait: float | str = 60,
        submit_interval: float | str = 0,
        report_every: int | str = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.min_size = min_size
        self.validate = validate
        self.max_running = max_running
        self.max_attempts = max_attempts
        self.max_resubmits = max_resubmits
        self.max_errors = max_errors
        self.max_memory = max_memory
        self.max_time = max_time
        self.output_wait = output_wait
        self.submit_interval = submit_interval
        self.report_every = report_every


class ProofArguments(BaseOperator):
    """Stores the arguments that say how copies in S3 are verified."""

    def __init__(
        self,
        *,
        aws_conn_id: str | None = "aws_default",
        proof: str = "content",
        exclude: Sequence[str] | str | None = None,
        hash_threads: int | str = 4,
        hash_on_login: str | int = "16G",
        hash_options: Mapping[str, Any] | str | None = None,
        hash_wait: float | str = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.aws_conn_id = aws_conn_id
        self.proof = proof
        self.exclude = exclude
        self.hash_threads = hash_threads
        self.hash_on_login = hash_on_login
        self.hash_options = hash_options
        self.hash_wait = hash_wait
