"""From an operator's fields, and an mcli YAML file, to the input of ``createRun``."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

from mcli.api.exceptions import MCLIRunConfigValidationError
from mcli.models.run_config import FinalRunConfig, RunConfig
from mcli.utils.utils_config import ComputeConfig, SchedulingConfig
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ckpt_provider._engine.config import yaml_files
from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider.errors import InputError

_FIELDS = {field.name for field in dataclasses.fields(RunConfig) if not field.name.startswith("_")}
_SECTIONS = {"compute": ComputeConfig, "scheduling": SchedulingConfig}
_FREE_FORM = ("parameters", "metadata", "integrations", "dependent_deployment")
_MOVED_TO_COMPUTE = {"cluster": "cluster", "gpu_type": "gpu_type", "gpu_num": "gpus", "cpus": "cpus"}
_TEXTS = {"name": str, "image": str, "command": str, "env_variables": dict[str, str]}
_BACKSTOP_MARGIN_SECONDS = 600


def run_input(request: RunRequest, metadata: Mapping[str, str]) -> dict[str, Any]:
    config = _from_file(request.config_file) if request.config_file else {}
    for key, value in request.model_dump(include=_FIELDS, exclude_none=True).items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    for key in ("name", "image", "command"):
        if not config.get(key):
            raise InputError(f"the run has no {key}; give it to the operator or in config_file")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,54}[a-z0-9])?", config["name"]):
        raise InputError(f"the name {config['name']!r} must be at most 56 of a-z, 0-9 and inner hyphens")
    # The SDK only warns of a key that it does not know, and the run would go ahead without the setting.
    for key, kind in _SECTIONS.items():
        hints, given = get_type_hints(kind), config.get(key, {})
        yaml_files.check_keys(given, hints, key)
        config[key] = {
            name: _typed(hints[name], value, f"{key}.{name}")
            for name, value in given.items()
            if value not in ("", None)
        }
    if not all({"integration_type", "type"} & each.keys() for each in config.get("integrations", [])):
        raise InputError("each of the integrations needs an integration_type")  # the SDK's error would print it whole
    if request.run_timeout and not config["scheduling"].get("max_duration"):
        # In hours. It ends the run if Airflow is not there to.
        config["scheduling"]["max_duration"] = (request.run_timeout + _BACKSTOP_MARGIN_SECONDS) / 3600
    config["metadata"] = config.get("metadata", {}) | dict(metadata)
    try:
        result: dict[str, Any] = FinalRunConfig.finalize_config(RunConfig(**config)).to_create_run_api_input()
    except MCLIRunConfigValidationError as error:
        raise InputError(f"the run's config is not valid: {error}") from None
    return dict(json.loads(json.dumps(result, default=str)))  # YAML's dates become text again


def _is_text(keys: yaml_files.Keys) -> bool:
    """Free-form values are typed as mcli types them, except for git refs: the branch 3.10 must not become 3.1."""
    return keys[0] not in _FREE_FORM or (keys[0] == "integrations" and keys[-1] in ("git_commit", "git_branch"))


def _from_file(path: str) -> dict[str, Any]:
    content = yaml_files.read_mapping(path, _is_text)
    yaml_files.check_keys(content, _FIELDS, path)
    for key, kind in _SECTIONS.items():
        if isinstance(content.get(key), dict):
            yaml_files.check_keys(content[key], get_type_hints(kind), f"{path}: {key}")
    config = {key: value for key, value in content.items() if value is not None}
    if isinstance(config.get("env_variables"), list):
        config["env_variables"] = _from_pairs(config["env_variables"], f"{path}: env_variables")
    for key, hint in (get_type_hints(RunConfig) | {"compute": dict, "scheduling": dict} | _TEXTS).items():
        if key in config:
            config[key] = _typed(hint, config[key], f"{key} in {path}{yaml_files.line_of(content, key)}")
    compute = {name: value for name, value in config.get("compute", {}).items() if value is not None}
    for old, new in _MOVED_TO_COMPUTE.items():
        if old in config and str(compute.setdefault(new, config[old])) != str(config.pop(old)):
            raise InputError(f"{path}{yaml_files.line_of(content, old)}: {old} and compute.{new} differ; give only one")
    return config | {"compute": compute}


def _from_pairs(pairs: list[Any], where: str) -> dict[str, Any]:
    """Read mcli's older form of ``env_variables``: a list of mappings with ``key`` and ``value``."""
    variables = {}
    for pair in pairs:
        if not isinstance(pair, dict):
            raise InputError(f"{where} must hold lines of the form `NAME: value`")
        yaml_files.check_keys(pair, ("key", "value"), where)
        if not (name := str(pair.get("key") or "")) or name in variables:
            raise InputError(f"{where}{yaml_files.line_of(pair, 'key')}: each entry needs a key of its own")
        variables[name] = pair.get("value")
    return variables


def _typed(hint: Any, value: object, where: str) -> Any:
    if isinstance(value, bool) and bool not in (hint, *get_args(hint)):  # True would pass for 1
        value = str(value)
    try:
        value = value.strip() if isinstance(value, str) else value
        return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]  # without the value, which may be a secret
        raise InputError(" ".join([where, *map(str, fault["loc"])]) + f": {fault['msg']}") from None
