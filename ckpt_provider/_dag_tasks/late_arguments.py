"""The base of operators that look up some of their arguments when their task starts."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import BaseOperator, Context

from ckpt_provider._runtime import failures


class LateArguments(BaseOperator):
    """
    Looks up arguments after Airflow has rendered its templates, so that their text is never taken for a template.

    An argument that the DAG file gives wins over one that is looked up. If both are mappings, they are merged.
    """

    _required: ClassVar[tuple[str, ...]] = ()
    """The arguments that the operator's constructor insists on, and that are looked up."""

    def __init__(self, **kwargs: Any) -> None:
        unknown_yet: dict[str, Any] = dict.fromkeys(self._required)
        super().__init__(**unknown_yet | kwargs)
        self._written = kwargs.keys() & self.template_fields

    @abstractmethod
    def _look_up(self, context: Context, written: dict[str, Any]) -> dict[str, Any]: ...

    def pre_execute(self, context: Context) -> None:
        super().pre_execute(context)
        written = {name: getattr(self, name) for name in self._written}
        with failures.reported_in_pre_execute(context):
            found = self._look_up(context, written)
        for name, value in found.items():
            if name not in written:
                setattr(self, name, value)
            elif isinstance(value, Mapping) and isinstance(written[name], Mapping):
                setattr(self, name, {**value, **written[name]})
