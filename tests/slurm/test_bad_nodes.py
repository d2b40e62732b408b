"""Bad nodes, on a real cluster of four. test_node_evidence.py has the rules by which a node is judged."""

import pytest

from ckpt_provider._engine.arrays import report
from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.slurm import node_health
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import JobFailedError
from tests.support.driver import Run
from tests.support.site import GATE, refuse

NOTE = "echo $SLURMD_NODENAME >> nodes"
TWO_TO_A_NODE = "#SBATCH --cpus-per-task=24"


@pytest.fixture
def site(four_node_site):
    return four_node_site


def fails_on(*nodes):
    return f"{NOTE}; case $SLURMD_NODENAME in {'|'.join(nodes)}) echo 'CUDA error: no device'; exit 1;; esac"


def nodes(site):
    return site.read("nodes").split()


def occupy(site, *names):
    """Fill these nodes until the gate ``free`` is opened."""
    jobs = [site.sbatch(GATE.replace("open", "free"), f"--nodelist={name}", "--exclusive") for name in names]
    wait_until(lambda: set(jobs) <= set(site.queue("--states=R")), "the nodes to be taken")


def lose(site, node):
    site.slurm.fail_node(node)
    site.slurm.restore_nodes()


class TestCampaigns:
    @pytest.mark.parametrize("pack", [1, 4])
    @pytest.mark.parametrize("bad", [["n2"], ["n1", "n3"]], ids=["one", "two"])
    def test_every_tile_is_finished_with_the_default_settings(self, site, bad, pack):
        site.tile_script(f"{fails_on(*bad)}; sleep 0.5", TWO_TO_A_NODE)
        campaign = site.campaign(tiles="1-40", tiles_per_job=pack)
        result = campaign.finish()
        assert (result["complete"], result["halted"], list(result["bad_nodes"])) == (True, "", bad)
        assert result["resubmits"] == 0
        assert all(f"{node}, where" in campaign.log for node in bad)
        site.audit()

    def test_also_if_slurm_would_put_every_tile_on_the_bad_nodes(self, site):
        site.tile_script(fails_on("n1", "n2"))
        campaign = site.campaign(tiles="1-24")
        campaign.step()
        site.await_empty_queue()  # or a poll may see only the first failures, and retry those before the rest start
        result = campaign.finish()
        assert nodes(site)[:25] == ["n1"] * 24 + ["n2"]
        assert (result["complete"], list(result["bad_nodes"])) == (True, ["n1"])

    def test_a_single_tile_tries_a_new_node_each_time(self, site):
        site.tile_script(fails_on("n1", "n2"))
        assert site.campaign(tiles="1").finish()["complete"]
        assert nodes(site) == ["n1", "n2", "n3"]

    def test_a_broken_script_blames_no_node_and_stops_early(self, site):
        site.tile_script("sleep 0.2; exit 1", TWO_TO_A_NODE)
        campaign = site.campaign(tiles="1-100")
        result = campaign.finish()
        assert (result["halted"], result["bad_nodes"]) == ("max_resubmits (10) is spent", {})
        assert site.starts().total() - len(site.starts()) == 10
        assert len(site.starts()) < 60
        assert "Bad nodes" not in campaign.log + report.failure_text(result)

    @pytest.mark.parametrize("may_update", [True, False], ids=["updated", "queued anew"])
    def test_pending_tiles_avoid_it_and_the_users_own_exclusion_holds(self, site, may_update):
        if not may_update:
            site.fault("scontrol", f'[ "$1" = update ] && {{ {refuse("Unspecified error")}; }}')
        site.write("avoid.txt", "n4\n")
        body = f"(( BOX > 12 )) && gate; {fails_on('n1')}; until (( $(grep -c n1 nodes) >= 6 )); do sleep 0.1; done"
        site.tile_script(body, f"{TWO_TO_A_NODE}\n#SBATCH --exclude={'n[4]' if may_update else './avoid.txt'}")
        campaign = site.campaign(tiles="1-24", output_wait=0)
        campaign.until_logged("Bad nodes")
        campaign.until(lambda: set(site.queue("--states=PD", fields="%x")) in ({"n4,n1"}, {"n[1,4]"}, {"n[4,1]"}))
        failures = nodes(site).count("n1")
        site.open_gate()
        assert campaign.finish()["complete"]
        assert "n4" not in nodes(site)
        assert nodes(site).count("n1") <= failures + 2, "only the two that were running there"
        assert bool(site.calls("scancel")) is not may_update

    def test_a_lost_node_is_excluded_until_that_expires(self, site, monkeypatch):
        monkeypatch.setattr(node_health, "FIRST_EXCLUSION_SECONDS", 4)
        occupy(site, "n2", "n3", "n4")
        site.tile_script(f"{NOTE}; once wait && gate", "#SBATCH --no-requeue")
        campaign = site.campaign(tiles="1", max_attempts=1)
        campaign.until((site.work / "once-wait-1").exists)
        lose(site, "n1")
        result = campaign.finish()
        assert (result["complete"], nodes(site)) == (True, ["n1", "n1"])
        assert "ended as NODE_FAIL" in result["bad_nodes"]["n1"]
        assert "--exclude=n1" in site.calls("sbatch")[-1]

    def test_the_only_node_that_fits_is_not_excluded(self, site):
        site.slurm.run("scontrol", "update", "NodeName=n3", "AvailableFeatures=big", "ActiveFeatures=big")
        site.tile_script(f"{NOTE}; (( BOX == 1 )) && once wait && gate", "#SBATCH --no-requeue -C big --exclusive")
        campaign = site.campaign(tiles="1-3", max_attempts=1, output_wait=0)
        campaign.until((site.work / "once-wait-1").exists)
        site.slurm.fail_node("n3")
        campaign.until_logged("Bad nodes")
        campaign.stays_unfinished()
        site.slurm.restore_nodes()
        result = campaign.finish()
        assert (result["complete"], result["errors"], nodes(site)) == (True, 0, ["n3"] * 4)

    def test_an_exclusion_is_lifted_when_all_other_nodes_go_down(self, site, monkeypatch):
        monkeypatch.setattr(node_health, "RECHECK_SECONDS", 1)
        occupy(site, "n2", "n3", "n4")
        site.tile_script(f"{NOTE}; once fail && exit 1")
        campaign = site.campaign(tiles="1")
        campaign.until(lambda: site.queue("--states=PD", fields="%x") == ["n1"])
        site.slurm.run("scontrol", "update", "NodeName=n[2-4]", "State=DRAIN", "Reason=test")
        assert campaign.finish()["complete"]
        assert nodes(site) == ["n1", "n1"]


class TestTraining:
    RAN_FOR_AN_HOUR = 'sed -i "s/^start 0 .*/start 0 $(( $(date +%s) - 3600 ))/" run/.ckpt/jobs/*/*/0.rec'

    @pytest.fixture
    def train(self, site, run):
        def start(command, **arguments):
            request = TrainingRequest.read(
                path=run.root, workdir=site.work, command=command, start_fresh=True, **arguments
            )
            return Run(site.portal, run.reach.cluster, Training, request, caller=TaskAttempt(name="train"))

        return start

    @pytest.mark.parametrize("launcher", ["srun", ""], ids=["srun names it", "it is still down"])
    def test_the_lost_one_of_two_nodes_is_excluded_and_is_no_stall(self, site, train, launcher):
        command = f"mkdir first || exit 0; {launcher} sh -c '{NOTE}; sleep 600'"
        training = train(command, options={"nodes": 2}, max_stalls=1)
        training.until(lambda: len(nodes(site)) == (2 if launcher else 1))
        lose(site, "n2") if launcher else site.slurm.fail_node("n2")
        assert training.finish()["jobs"] == 2
        assert "--exclude=n2 " in site.calls("sbatch")[-1]
        assert "n2, where job" in training.log

    def preempted_on_n1(self, site, train, later):
        """After its first job, n1 stays taken."""
        first = f"{NOTE}; {self.RAN_FOR_AN_HOUR}; touch idle; sleep 600; exit"
        training = train(f"if mkdir first; then {first}; fi; {later}", max_stalls=2)
        training.until((site.work / "idle").exists)
        site.sbatch(GATE, "--partition=urgent", "--nodelist=n1", "--exclusive")
        return training

    def test_a_job_that_fails_at_once_on_a_new_node_is_tried_on_another(self, site, train):
        training = self.preempted_on_n1(site, train, fails_on("n2", "n3"))
        assert training.finish()["jobs"] == 4
        assert nodes(site) == ["n1", "n2", "n3", "n4"]

    def test_but_not_for_ever(self, site, train):
        training = self.preempted_on_n1(site, train, f"{NOTE}; exit 1")
        training.until(lambda: len(nodes(site)) == 4)
        site.open_gate()
        with pytest.raises(JobFailedError, match="exit code 1"):
            training.finish()
        assert len(nodes(site)) == 5

    def test_a_first_job_that_fails_blames_no_node(self, site, train):
        training = train(f"{NOTE}; exit 1")
        with pytest.raises(JobFailedError):
            training.finish()
        assert (len(nodes(site)), "Bad nodes" in training.log) == (1, False)


def test_an_airflow_retry_of_a_job_avoids_the_node_of_the_last_try_but_not_for_long(site, monkeypatch):
    command = f"{NOTE}; (( $(wc -l < nodes) == 3 ))"
    for number in (1, 2):
        with pytest.raises(JobFailedError):
            site.job(command=command, try_number=number).finish()
    occupy(site, "n3", "n4")
    third = site.job(command=command, try_number=3)
    third.until_logged("pending")
    monkeypatch.setattr(node_health, "PATIENCE_SECONDS", 0)
    third.finish()
    assert nodes(site) == ["n1", "n2", "n1"]


def test_evals_get_past_two_bad_nodes_and_later_ones_avoid_them(site, run):
    run.save("hf", 10, 20)
    spec = {"command": fails_on("n1", "n2"), "workdir": str(site.work)}
    assert run.evals(evals={"qa": spec}, max_running=1).finish()["errors"] == []
    assert nodes(site) == ["n1", "n2", "n3", "n3"]
