"""A site's own defaults for the form of ``ci_tests``, from a YAML file."""

import shlex
from typing import Any

from pydantic import Field

from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.config.parsing import is_blank
from ckpt_provider._engine.config.yaml_files import check_keys, line_of, read_mapping
from ckpt_provider.errors import InputError


class _Form(CiRun):
    poll_interval: float = Field(1, gt=0)
    mcli_conn_id: str = ""
    ssh_conn_id: str = ""


def load(path: str) -> dict[str, Any]:
    """By field name, and of the type that the form's field has. A key without a value changes nothing."""
    content, defaults = read_mapping(path), {}
    check_keys(content, _Form.model_fields, path)
    for name, written in content.items():
        if is_blank(written):
            continue
        try:
            value = getattr(_Form.read(**{"repository": "any", name: written}), name)
        except InputError as error:
            raise InputError(f"{path}{line_of(content, name)}: {error}") from None
        if name in ("images", "marker_sets") or not isinstance(value, list | str) or name in ("backend", "container"):
            defaults[name] = value
        elif isinstance(written, str):
            defaults[name] = written.strip()
        else:
            defaults[name] = "\n".join(map(shlex.join, value)) if name == "install" else shlex.join(value)
    return defaults
