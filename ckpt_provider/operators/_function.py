"""``@task.slurm``: run a Python function as a Slurm job."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context, DecoratedOperator, task_decorator_factory

from ckpt_provider._engine.jobs import function
from ckpt_provider._engine.jobs.job import Job, JobResult
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.slurm import options
from ckpt_provider.errors import InputError
from ckpt_provider.operators.slurm import SlurmSubmitOperator

_NOT_TAKEN = ("script_path", "local_script", "command", "script_args", "array", "wait_for_completion", "cancel_with")


class SlurmFunctionOperator(DecoratedOperator, SlurmSubmitOperator):
    """
    The task that ``@task.slurm`` makes. docs/functions.md describes it.

    :param python: The interpreter on the node, or a list of the words that start it.
    """

    custom_operator_name = "@task.slurm"
    template_fields = (
        *DecoratedOperator.template_fields,
        *(name for name in SlurmSubmitOperator.template_fields if name not in _NOT_TAKEN),
        "python",
    )
    template_fields_renderers = (
        SlurmSubmitOperator.template_fields_renderers | DecoratedOperator.template_fields_renderers
    )

    def __init__(self, *, python: str | Sequence[str] = "python3", deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(deferrable=deferrable, **kwargs)
        self.python = python

    def _make_step(self, context: Context) -> Callable[[Job], Awaitable[JobResult | None]]:
        named = self._from_context(context) | dict(self.op_kwargs)
        script = function.script_arguments(self.python_callable, list(self.op_args), named, self.python)
        # A DAG's default_args may hold some of the arguments that are not taken, for its other tasks.
        request = JobRequest.read_from(self, default_name=self.task_id, **dict.fromkeys(_NOT_TAKEN) | script)
        if "array" in options.from_mapping(request.options):
            raise InputError("a function runs as one job; use .expand() in place of the option array")
        return lambda job: function.step(job, request)

    def _from_context(self, context: Context) -> dict[str, Any]:
        """As for ``@task``, a parameter with a name such as ``ds`` or ``params`` is filled in by Airflow."""
        known: Any = context
        signature = inspect.signature(self.python_callable)
        given = signature.bind_partial(*self.op_args, **self.op_kwargs).arguments
        by_name = (
            name
            for name, each in signature.parameters.items()
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        )
        return {name: known[name] for name in by_name if name in known and name not in given}

    def _to_return_value(self, result: JobResult, context: Context) -> Any:
        return result.value if isinstance(result, function.Returned) else super()._to_return_value(result, context)


def slurm_task(
    python_callable: Callable[..., Any] | None = None, *, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    if refused := [name for name in _NOT_TAKEN if name in kwargs]:
        raise TypeError(f"@task.slurm runs its function as one job and waits for it, so it takes no {refused[0]}")
    return task_decorator_factory(
        python_callable, multiple_outputs=multiple_outputs, decorated_operator_class=SlurmFunctionOperator, **kwargs
    )
