"""What real sites refuse, for now or for good."""

import contextlib
import getpass

import pytest

from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.slurm import exit_status, hidden_states, states
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider.errors import OutageError, SetupError
from tests.support.driver import Run
from tests.support.site import GATE, Site, refuse

OUT_OF_MEMORY_ONCE = """
echo $SLURM_MEM_PER_NODE >> sizes
mkdir once && { echo "error: Detected 1 oom_kill event in StepId=$SLURM_JOB_ID.0."; exit 1; }
true"""
CONTROLLER_DOWN = """\
squeue: error: _fetch_child: failed to fetch remote configs: Unable to contact slurm controller (connect failure)
squeue: error: _establish_config_source: failed to fetch config
squeue: fatal: Could not establish a configuration source"""
NO_CONFIG = """\
squeue: error: fetch_config: DNS SRV lookup failed
squeue: error: _establish_config_source: failed to fetch config
squeue: fatal: Could not establish a configuration source"""


@contextlib.contextmanager
def limit(site, name, value, *, of="qos normal", lifted="-1"):
    site.slurm.run("sacctmgr", "-i", "modify", *of.split(), "set", f"{name}={value}")
    try:
        yield
    finally:
        site.slurm.run("sacctmgr", "-i", "modify", *of.split(), "set", f"{name}={lifted}")


def every_kind(site, run):
    """A job, a campaign, a training and an eval, with no room for a failure."""
    site.tile_script()
    run.save("hf", 10)
    usual = {"command": "true", "workdir": str(site.work)}
    training = TrainingRequest.read(path=run.root, max_stalls=1, **usual)
    return [
        site.job(**usual),
        site.campaign(tiles="1", max_errors=1),
        Run(site.portal, run.reach.cluster, Training, training, caller=TaskAttempt(name="train")),
        run.evals(evals={"qa": usual}, max_attempts=1),
    ]


def wait_out(works, text):
    for work in works:
        work.until_logged(text)
        work.stays_unfinished(3)
        assert work.log.count(text) == 1


def finish(works):
    job, campaign, training, evals = (work.finish() for work in works)
    assert job.reference
    assert (campaign["complete"], campaign["errors"], training["jobs"], evals["errors"]) == (True, 0, 1, [])


@pytest.mark.parametrize("state", ["DRAIN", "INACTIVE"])
def test_a_closed_partition_is_waited_out(site, run, state):
    works = every_kind(site, run)
    site.slurm.run("scontrol", "update", "PartitionName=main", f"State={state}")
    try:
        wait_out(works, "Required partition not available")
    finally:
        site.slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
    finish(works)


def test_a_submit_limit_of_0_is_warned_of(site, run):
    works = every_kind(site, run)
    with limit(site, "MaxSubmitJobs", 0, of=f"user {getpass.getuser()}"):
        wait_out(works, "your limit may be 0")
    finish(works)


@pytest.mark.parametrize(
    "said",
    [
        "sbatch: error: Batch job submission failed: Rate limit exceeded, please retry momentarily",
        "sbatch: error: Batch job submission failed: System submissions disabled",
        CONTROLLER_DOWN,
        NO_CONFIG,
    ],
)
def test_these_refusals_are_for_now(said):
    assert exit_status.refusal(1, said) is SubmitError.UNAVAILABLE


@pytest.mark.parametrize(("said", "error"), [(CONTROLLER_DOWN, OutageError), (NO_CONFIG, SetupError)])
def test_a_configless_controller_that_is_down_is_no_mistake_in_the_set_up(said, error):
    with pytest.raises(error):
        exit_status.stdout("squeue", {"status": 1, "stdout": "", "stderr": said})


class TestARequestThatWeRaised:
    @pytest.fixture
    def small_share(self, site, monkeypatch):
        monkeypatch.setattr(hidden_states, "SCHEDULER_LAG_SECONDS", 2)
        with limit(site, "MaxTRESPerUser", "mem=1500", lifted="mem=-1"):
            yield

    @pytest.mark.usefixtures("small_share")
    def test_a_tiles_is_lowered_once_no_other_job_explains_the_wait(self, site):
        site.tile_script(OUT_OF_MEMORY_ONCE, "#SBATCH --mem=1000")
        site.sbatch(GATE, "--mem=10")
        campaign = site.campaign(tiles="1", max_attempts=2)
        campaign.until_logged("at one of its limits (QOSMaxMemoryPerUser)")
        campaign.stays_unfinished(20)
        assert "ask for less" not in campaign.log
        site.open_gate()
        assert campaign.finish()["complete"]
        assert "can never start with the request that we raised (QOSMaxMemoryPerUser" in campaign.log
        assert site.read("sizes").split() == ["1000", "1000"]

    @pytest.mark.usefixtures("small_share")
    def test_an_evals_is_lowered(self, site, run):
        run.save("hf", 10)
        spec = {"command": OUT_OF_MEMORY_ONCE, "workdir": str(site.work), "options": {"mem": 1000}}
        evals = run.evals(evals={"qa": spec}, max_attempts=2)
        assert evals.finish()["errors"] == []
        assert "so we ask for less" in evals.log
        assert site.read("sizes").split() == ["1000", "1000"]

    @pytest.mark.usefixtures("small_share")
    def test_the_users_own_is_warned_of_and_left(self, site, run):
        run.save("hf", 10)
        spec = {"command": "true", "workdir": str(site.work), "options": {"mem": 2000}}
        for work in (site.job(**spec), run.evals(evals={"qa": spec})):
            work.until_logged("cancel it and ask for less (QOSMaxMemoryPerUser, with no job of yours running)")
        assert len(site.queue()) == 2

    def test_packs_are_halved_until_their_time_limit_is_granted(self, site):
        site.tile_script("echo $SLURM_JOB_ID >> jobs", "#SBATCH --time=10")
        with limit(site, "MaxWall", 25):
            result = site.campaign(tiles="1-8", tiles_per_job=8, output_wait=0).finish()
        assert (result["complete"], result["errors"], len(set(site.read("jobs").split()))) == (True, 0, 4)


class TestAJobThatCannotStart:
    def test_one_below_the_least_of_its_qos(self, site):
        with limit(site, "MinTRESPerJob", "cpu=2", lifted="cpu=-1"):
            site.job(command="true").until_logged("it asks for less than its QOS demands")

    def test_one_that_was_requeued_and_held(self, site):
        job = site.job(command=f"touch up; {GATE}")
        job.until((site.work / "up").exists)
        site.slurm.run("scontrol", "requeuehold", *site.queue())
        job.until_logged("`scontrol release` lets it run")

    @pytest.mark.parametrize(
        ("reason", "is_stuck"),
        [
            *[(each, True) for each in ("QOSMinGRES", "InvalidAccount", "InvalidQOS", "AssocGrpBillingMinutes")],
            ("job requeued in held state", True),
            ("user_env_retrieval_failed_requeued_held", True),
            ("Job's QOS not permitted to use this partition (gpu allows high not normal)", True),
            *[(each, False) for each in ("AssocGrpCPURunMinutesLimit", "QOSMaxMemoryPerUser", "PartitionInactive")],
        ],
    )
    def test_which_reasons_need_a_person(self, reason, is_stuck):
        assert states.needs_a_person(reason) is is_stuck
        assert states.explain(reason).endswith(f" ({reason})")


@pytest.fixture
def site_that_rejects_updates(sshd, tmp_path, monkeypatch):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/job_submit.lua").write_text(
        "function slurm_job_submit() return slurm.SUCCESS end\n"
        "function slurm_job_modify() slurm.log_user('Ask the help desk') return slurm.ERROR end\n"
    )
    settings = {"JobSubmitPlugins": "lua", "MaxArraySize": 4}
    with (
        SlurmSandbox(tmp_path / "slurm", accounting=False, settings=settings) as slurm,
        Site(slurm, sshd, tmp_path, monkeypatch) as site,
    ):
        yield site


def test_a_plugin_that_rejects_updates_is_no_outage(site_that_rejects_updates):
    site = site_that_rejects_updates
    site.tile_script("(( BOX > 4 )) && gate")
    campaign = site.campaign(tiles="1-8", max_running=4)
    campaign.until_logged("does not let us raise a throttle")
    site.open_gate()
    assert campaign.finish()["complete"]
    assert "Waiting, and changing nothing" not in campaign.log


@pytest.mark.parametrize(("most_minutes", "calls"), [(1440, 3), (1, 5)])
def test_a_name_is_looked_for_as_far_back_as_the_site_allows(site, most_minutes, calls):
    """Slurm exempts its own user, who runs the sandbox, from MaxQueryTimeRange."""
    name = f"past{most_minutes}"
    job = site.sbatch("true", f"--job-name={name}", "--wait")
    recent = ("sacct", "--allocations", "--parsable2", "--format=JobID,JobName,State", "--starttime=now-1hour")
    wait_until(lambda: f"{job}|{name}|COMPLETED" in site.slurm.run(*recent), "accounting")
    too_wide = refuse("sacct: error: slurmdbd: Too wide of a date range in query")
    site.fault(
        "sacct", f"[[ $* =~ now-([0-9]+)minutes ]] && (( BASH_REMATCH[1] > {most_minutes} )) && {{ {too_wide}; }}"
    )
    site.fault("squeue", "exit 0")
    wait = site.wait(job_name=name)
    assert wait.step() is (most_minutes > 1)
    assert "Waiting, and changing nothing" not in wait.log
    assert sum("--starttime" in call for call in site.calls("sacct")) == calls
