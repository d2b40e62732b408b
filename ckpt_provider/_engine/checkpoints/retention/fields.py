"""The arguments of garbage collection. Each is also a key of checkpoints.yaml and an option of ``ckpt gc``."""

from typing import Any

from ckpt_provider._engine.checkpoints.fields import RunFields
from ckpt_provider._engine.config.fields import Fields, argument
from ckpt_provider._engine.config.parsing import LongDuration, Percent, StringList
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.storage.fields import Location, S3Uri


class PolicyFields(Fields):
    """The keep rules and the delete conditions."""

    keep_last: int = argument(2, ge=0)
    """Keep this many of the newest complete checkpoints."""
    keep_steps: Ranges = Ranges()
    """Keep the checkpoints of these steps, such as ``45,90,100-200``."""
    keep_every: int | None = argument(None, ge=1)
    """Keep the checkpoints whose step is a multiple of this number."""
    keep_best: Any = argument(None, metavar="RULE")
    """Keep the best checkpoints by one metric: ``eval_loss:min:3`` keeps the three with the lowest ``eval_loss``. In
    Python and YAML it may also be a mapping of ``metric``, ``mode`` and ``count``."""
    keep_within: LongDuration | None = None
    """Keep the checkpoints that were saved within this long of the newest, such as ``36h``."""
    require_markers: StringList = argument((), metavar="FILE")
    """Files that a checkpoint must hold before it is deleted. A finished eval of the same name counts too."""
    require_evals: dict[str, int] = argument({}, metavar="NAME[=EVERY]")
    """Evals that must have run before a checkpoint is deleted. Each has a number, and is required only of the steps
    that are a multiple of it."""
    skip_evals: bool = argument(False, flags=("--skip-evals-check",))
    """Delete without waiting for evals: those of ``require_evals``, those that failed, or the m4 layout's four."""
    archive_root: Location = ""
    """Delete a checkpoint only once its copy is proven. The copy is in this folder on the cluster, or under this
    ``s3://`` URI, by the checkpoint's name."""
    archive_every: int | None = argument(None, ge=1)
    """Only the steps that are a multiple of this number get a copy. The others are deleted without one."""
    s3_root: S3Uri | None = None
    """Another name for an ``archive_root`` in S3."""
    slim: Any = argument(None, metavar="RULE")
    """Drop files from older kept checkpoints whose copy is proven: ``optimizer*:2`` drops ``optimizer*`` from all but
    the newest two. In Python and YAML it may also be a mapping of ``drop``, a list of globs, and ``keep_full``."""
    trust_upload_marker: bool = False
    """In the m4 layout, accept the file ``finished-upload-checkpoint`` in place of a proven copy."""
    remove_incomplete_after: LongDuration | None = None
    """Also delete incomplete checkpoints that are this old, if a complete one was saved later."""
    max_deletions: int | None = argument(None, ge=0)
    """The most checkpoints that one collection deletes or slims."""


class RetentionFields(PolicyFields, RunFields):
    delete: bool = False
    """Carry out the plan. Without this, nothing is deleted."""
    undo_window: LongDuration = 0
    """How long a deleted checkpoint stays in the trash. It can be restored from there, and still takes up space."""
    warn_free_percent: Percent = argument(5, ge=0, le=100)
    """Warn when less than this percentage of the disk's bytes or inodes is free."""
    warn_blocked_after: LongDuration = argument("24h")
    """Warn when a checkpoint that was saved this long ago still waits for a delete condition."""
    warn_every: LongDuration = argument("6h")
    """How long to wait before the notifiers get the same warning again."""
