"""From an operator's fields, and an mcli YAML file, to the input of ``createRun``."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any, get_type_hints

from mcli.api.exceptions import MCLIRunConfigValidationError
from mcli.models.run_config import FinalRunConfig, RunConfig
from mcli.utils.utils_config import ComputeConfig, SchedulingConfig
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ckpt_provider._engine import yaml_files
from ckpt_provider._engine.mosaic.model import RunRequest
from ckpt_provider.errors import InputError

_FIELDS = {field.name for field in dataclasses.fields(RunConfig) if not field.name.startswith("_")}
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
    for key, kind in (("compute", ComputeConfig), ("scheduling", SchedulingConfig)):
        hints, given = get_type_hints(kind), config.get(key, {})
        yaml_files.check_keys(given, hints, key)
        config[key] = {
            name: _typed(hints[name], value, f"{key}.{name}") for name, value in given.items() if value != ""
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


def _from_file(path: str) -> dict[str, Any]:
    config = {key: value for key, value in yaml_files.read_mapping(path).items() if value is not None}
    yaml_files.check_keys(config, _FIELDS, path)
    if isinstance(variables := config.get("env_variables"), list):  # mcli's older form
        pairs = _typed(list[dict[str, Any]], variables, f"env_variables in {path}")
        config["env_variables"] = {pair.get("key"): pair.get("value") for pair in pairs}
    for key, hint in (get_type_hints(RunConfig) | {"compute": dict, "scheduling": dict} | _TEXTS).items():
        if key in config:
            config[key] = _typed(hint, config[key], f"{key} in {path}")
    moved = {new: config.pop(old) for old, new in _MOVED_TO_COMPUTE.items() if old in config}
    return config | {"compute": moved | config.get("compute", {})}


def _typed(hint: Any, value: object, where: str) -> Any:
    try:
        return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]  # without the value, which may be a secret
        raise InputError(" ".join([where, *map(str, fault["loc"])]) + f": {fault['msg']}") from None
