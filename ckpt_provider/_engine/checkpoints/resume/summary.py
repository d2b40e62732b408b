"""Sum up a training job for the overview page, from the last poll. No I/O."""

from ckpt_provider._engine.checkpoints.resume.stalls import Watched
from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.jobs.job import Job
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.summaries import TrainingSummary


def summarize(root: str, follower: Job, watched: Watched | None, resumed_from: int | None) -> TrainingSummary:
    job, poll = follower.store.value.job, follower.last_poll
    found = TrainingSummary(path=root, at=follower.host.now, state="submitting", resumed_from=resumed_from)
    if not (job and job.job_id):
        return found
    found.job_id = job.reference
    rows = [row for row in (poll.queues.get(job.cluster, []) if poll else []) if job.owns(row)]
    silence = watched.silence if watched and watched.silence.job == job.token else None
    if not job.open or job.unconfirmed_since:
        found.state = "ended"
    elif silence and silence.reported:
        found.state, found.detail = "stalled", f"it has written nothing for {duration_text(silence.seconds)}"
    elif any(row.state == "RUNNING" for row in rows):
        found.state = "running"
    else:
        reasons = [each for each in follower.pending if each != "None"]
        found.state, found.detail = "queued", "; ".join(map(states.explain, reasons))
        found.stuck = any(map(states.needs_a_person, reasons))
    return found
