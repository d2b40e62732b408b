"""What Airflow's provider manager shows about this package."""

from typing import Any

from ckpt_provider import __version__

__all__ = ["get_provider_info"]


_OPTIONS = {
    "checkpoints_config": "The YAML file of the checkpoint DAGs. By default `checkpoints.yaml` beside them.",
    "ci_tests_defaults": "A YAML file with your own defaults for the form of `ci_tests`, by field name.",
    "ci_tests_schedule": "A cron expression for `ci_tests`. A scheduled run uses the form's defaults.",
}


def _modules(**by_integration: list[str]) -> list[dict[str, Any]]:
    return [
        {"integration-name": integration, "python-modules": [f"ckpt_provider.{name}" for name in names]}
        for integration, names in by_integration.items()
    ]


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-ckpt",
        "name": "ckpt",
        "description": "Run Slurm work and look after ML checkpoints from Apache Airflow.",
        "versions": [__version__],
        "integrations": [
            {"integration-name": "Slurm", "external-doc-url": "https://slurm.schedmd.com/", "tags": ["software"]},
            {"integration-name": "MosaicML", "external-doc-url": "https://docs.mosaicml.com/", "tags": ["service"]},
        ],
        "operators": _modules(
            Slurm=["operators.slurm", "operators.tiles", "operators.sweep", "operators.checkpoints"],
            MosaicML=["operators.mcli"],
        ),
        "sensors": _modules(Slurm=["sensors.slurm", "sensors.s3", "sensors.checkpoints"]),
        "triggers": _modules(
            Slurm=["triggers.slurm", "triggers.tiles", "triggers.sweep", "triggers.s3", "triggers.checkpoints"],
            MosaicML=["triggers.mcli"],
        ),
        "hooks": _modules(Slurm=["hooks.slurm"], MosaicML=["hooks.mcli"]),
        "task-decorators": [{"name": "slurm", "class-name": "ckpt_provider.operators._function.slurm_task"}],
        "extra-links": ["ckpt_provider.links.TilesLink", "ckpt_provider.links.CheckpointsLink"],
        "config": {
            "ckpt": {
                "description": "What the ready-made DAGs read.",
                "options": {
                    name: {
                        "description": text,
                        "version_added": None,
                        "type": "string",
                        "example": None,
                        "default": None,
                    }
                    for name, text in _OPTIONS.items()
                },
            }
        },
        "connection-types": [
            {
                "connection-type": "mcli",
                "hook-class-name": "ckpt_provider.hooks.mcli.McliHook",
                "hook-name": "MosaicML (mcli)",
                "ui-field-behaviour": {
                    "hidden-fields": ["login", "port", "schema", "extra"],
                    "relabeling": {"host": "API endpoint", "password": "API key"},
                    "placeholders": {"host": "Empty for the hosted platform"},
                },
                "conn-fields": {
                    "request_timeout": {
                        "label": "Seconds to wait for an answer",
                        "schema": {"type": ["number", "null"], "default": 60},
                    }
                },
            }
        ],
    }
