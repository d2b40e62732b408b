import psutil
import pytest

from ckpt_provider._sandbox import daemons
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.slurm import SlurmSandbox


def test_every_daemon_listens_on_loopback_alone(slurm, sshd):
    assert set(slurm.daemons) == {"munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd"}
    processes = [psutil.Process(each.process.pid) for each in (slurm.daemons | sshd.daemons).values()]
    listeners = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listeners] == ["127.0.0.1"] * 5


@pytest.mark.service
@pytest.mark.parametrize("controller_is_up", [True, False])
def test_stopping_leaves_no_process_not_even_a_job(tmp_path, controller_is_up):
    with SlurmSandbox(tmp_path, accounting=False) as slurm:
        slurm.run("sbatch", f"--chdir={tmp_path}", "--wrap=echo $$ > draft; mv draft pid; sleep 600")
        wait_until((tmp_path / "pid").exists, "the job")
        job = psutil.Process(int((tmp_path / "pid").read_text()))
        processes = [job, job.parent(), *(psutil.Process(each.process.pid) for each in slurm.daemons.values())]
        if not controller_is_up:
            slurm.daemons["slurmctld"].stop()
            # For this long, scancel tries to reach it.
            slurm.conf.write_text(slurm.conf.read_text().replace("MessageTimeout=10", "MessageTimeout=2"))
    assert [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_missing_program_is_named():
    with pytest.raises(SandboxError, match="no-such-daemon is not installed"):
        daemons.program("no-such-daemon")


@pytest.mark.service
def test_a_daemon_that_fails_shows_its_log(tmp_path):
    with pytest.raises(SandboxError, match=r"(?s)slurmctld has exited.*nothing"):
        SlurmSandbox(tmp_path, accounting=False, settings={"SchedulerType": "sched/nothing"}).__enter__()


class TestFourNodes:
    def test_a_step_spans_two_nodes(self, four_node_site):
        four_node_site.sbatch("srun printenv SLURMD_NODENAME > nodes", "--nodelist=n2,n4", "--nodes=2", "--wait")
        assert sorted(four_node_site.read("nodes").split()) == ["n2", "n4"]

    def test_a_job_loses_one_of_its_nodes_and_another_is_preempted(self, four_node_site):
        site = four_node_site
        wide = site.sbatch("srun sleep 600", "--nodelist=n1,n2", "--nodes=2", "--no-requeue")
        low = site.sbatch("sleep 600", "--nodelist=n3")
        wait_until(lambda: len(site.queue("--states=R")) == 2, "both jobs to start")
        site.slurm.fail_node("n2")
        site.sbatch("true", "--partition=urgent", "--nodelist=n3", "--exclusive")
        site.await_empty_queue()
        assert (site.state(wide), site.state(low)) == ("NODE_FAIL", "PREEMPTED")
