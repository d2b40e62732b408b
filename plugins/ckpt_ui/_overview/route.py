"""The data route of the overview page."""

import time
from datetime import UTC, datetime

from fastapi import APIRouter
from pydantic import BaseModel

from ckpt_ui._overview import campaigns, disk_trend, folders
from ckpt_ui._overview.rows import RECENT_SECONDS
from ckpt_ui._summaries import SummariesDep

router = APIRouter(prefix="/api/overview")


class Overview(BaseModel):
    now: float
    """All times are seconds since the epoch by Airflow's clock, which the browser's may differ from."""
    folders: list[folders.FolderRow]
    campaigns: list[campaigns.CampaignRow]


@router.get("", response_model_exclude_none=True)
def overview(summaries: SummariesDep) -> Overview:
    now = time.time()
    recent = datetime.fromtimestamp(now - RECENT_SECONDS, UTC)
    samples = summaries.free_bytes(now - disk_trend.WINDOW_SECONDS)
    of_campaigns = summaries.campaigns(recent)
    return Overview(
        now=now,
        folders=folders.rows(summaries.current("folder"), samples, now),
        campaigns=campaigns.rows(of_campaigns, now, summaries.failed_after(of_campaigns)),
    )
