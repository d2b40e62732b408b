"""The Airflow assets that the ready-made DAGs update, for your own DAGs' schedules."""

from urllib.parse import quote

from airflow.providers.common.compat.sdk import Asset, AssetAlias

__all__ = ["CAMPAIGNS", "CHECKPOINT_BEST", "CHECKPOINT_EVALUATED", "CHECKPOINT_PROVEN", "campaign_asset"]

CHECKPOINT_PROVEN = Asset("checkpoint_proven")
CHECKPOINT_EVALUATED = Asset("checkpoint_evaluated")
CHECKPOINT_BEST = Asset("checkpoint_best")

CAMPAIGNS = AssetAlias("slurm_campaigns")
"""The outlet through which a task updates a campaign's asset, whose name is known only when the task runs."""


def campaign_asset(tile_output: str, ssh_conn_id: str | None = None) -> Asset:
    """
    The asset of one campaign.

    :param tile_output: Its outputs' pattern as the campaign's report gives it: absolute, and with no link in it.
    :param ssh_conn_id: The connection to its cluster.
    """
    if not tile_output.startswith("/"):
        raise ValueError(f"tile_output must be an absolute path, as in the campaign's report, not {tile_output!r}")
    cluster = quote((ssh_conn_id or "").strip(), safe="")
    path = quote(tile_output, safe="/{}", errors="surrogateescape")
    return Asset(f"x-slurm://{'localhost' if cluster in ('', 'None') else cluster}{path}")
