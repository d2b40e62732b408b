"""What Airflow's provider manager shows about this package."""

from typing import Any

from ckpt_provider import __version__


def get_provider_info() -> dict[str, Any]:
    def modules(*names: str) -> list[dict[str, Any]]:
        return [{"integration-name": "Slurm", "python-modules": [f"ckpt_provider.{name}" for name in names]}]

    return {
        "package-name": "airflow-provider-ckpt",
        "name": "ckpt",
        "description": "Run Slurm jobs and tiled campaigns from Apache Airflow.",
        "versions": [__version__],
        "integrations": [
            {
                "integration-name": "Slurm",
                "external-doc-url": "https://slurm.schedmd.com/",
                "tags": ["software"],
            }
        ],
        "operators": modules("operators.slurm", "operators.tiles"),
        "sensors": modules("sensors.slurm"),
        "triggers": modules("triggers.slurm", "triggers.tiles"),
        "hooks": modules("hooks.cluster"),
    }
