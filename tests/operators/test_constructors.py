"""Each constructor is written out by hand. These tests hold it to the request model that declares its arguments."""

import inspect

import pytest

from ckpt_provider._arguments import constructor_defaults
from ckpt_provider._engine.arrays.scola import CampaignRequest
from ckpt_provider._engine.checkpoints.resume.latest import LatestRequest
from ckpt_provider._engine.checkpoints.resume.training import TrainingRequest
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages.admin import AdminRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider._engine.checkpoints.sync_check import SyncRequest
from ckpt_provider._engine.checkpoints.watcher import WatcherRequest
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.jobs.wait import WaitRequest
from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider._engine.sweeps.request import SweepRequest
from scripts import reference

REQUESTS = {
    "CheckpointAdminOperator": AdminRequest,
    "CheckpointEvalOperator": EvalRequest,
    "CheckpointRetentionOperator": RetentionRequest,
    "CheckpointUploadOperator": UploadRequest,
    "LatestCheckpointOperator": LatestRequest,
    "McliRunOperator": RunRequest,
    "NewCheckpointSensor": WatcherRequest,
    "S3SyncedSensor": SyncRequest,
    "SlurmSubmitOperator": JobRequest,
    "SlurmSweepOperator": SweepRequest,
    "SlurmTileOperator": CampaignRequest,
    "SqueueSensor": WaitRequest,
    "TrainResumeOperator": TrainingRequest,
}
FOR_AIRFLOW = {"ssh_conn_id", "mcli_conn_id", "poll_interval", "deferrable", "supersede_key", "notifiers"}
NOT_TAKEN = {
    "SlurmSubmitOperator": {"default_name"},
    "TrainResumeOperator": declared(JobRequest).keys() - declared(ScriptRequest).keys(),
}

pytestmark = pytest.mark.parametrize("operator", reference.operators(), ids=lambda kind: kind.__name__)


def test_the_names_and_defaults_are_the_requests(operator):
    expected = {name: each.shown_default for name, each in declared(REQUESTS[operator.__name__]).items()}
    if "aws_conn_id" in expected:  # an operator that is given None must use no connection
        expected["aws_conn_id"] = "aws_default"
    if operator.__name__ == "SqueueSensor":  # None stands for the model's "~"
        expected["state_dir"] = None
    for name in NOT_TAKEN.get(operator.__name__, ()):
        del expected[name]
    assert {name: each for name, each in constructor_defaults(operator).items() if name not in FOR_AIRFLOW} == expected


def test_the_constructor_stores_each_argument_unchanged(operator):
    given = {name: f"<{name}>" for name in constructor_defaults(operator)}
    task = operator(task_id="task", **given)
    assert {name: getattr(task, name) for name in given} == given


def test_the_arguments_are_templated(operator):
    plain = {"deferrable", "notifiers", "cancel_with"}
    assert sorted(operator.template_fields) == sorted(constructor_defaults(operator).keys() - plain)


def test_the_docstring_has_each_arguments_help(operator):
    docstring = " ".join(inspect.getdoc(operator).split())
    for name, each in declared(REQUESTS[operator.__name__]).items():
        if name in constructor_defaults(operator):
            assert each.help.endswith("."), f"put a docstring below the field {name}"
            assert f":param {name}: {each.help}" in docstring
