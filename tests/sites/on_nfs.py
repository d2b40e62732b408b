"""
The kernel's NFS, with one cache on the compute node and one on each login node.

The caches last for an hour. Most tests make a node look at a file, change it from another node, and look again.
"""

import pytest

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import JobFailedError, SetupError
from tests.support.driver import Run

both_versions = pytest.mark.parametrize("nfs_version", ["v3", "v4"])
GATE = "until [ -e open ]; do sleep 1; done"
WEIGHTS = "run/checkpoint-20/model.safetensors"
CUT_SHORT = f"cp -p {WEIGHTS} whole; truncate -s 20 {WEIGHTS}; touch -r whole {WEIGHTS}"
"""It keeps the old time, or the engine would wait for the save to end."""


@pytest.fixture
def site(guest_site):
    return guest_site


@pytest.fixture
def run(guest_run):
    return guest_run


@both_versions
def test_the_caches_really_hide_what_another_node_wrote(site):
    look = "stat -c %s old; [ -e new ] || echo hidden"
    site.write("old", "1")
    assert site.shell(look, "cluster") == "1\nhidden\n"
    site.shell("echo more >> old; touch new")
    assert site.shell(look, "cluster") == "1\nhidden\n"


class TestJobs:
    @both_versions
    def test_a_job_gives_its_log_and_its_result(self, site):
        job = site.job(command="""echo hello from $(id -un); echo '::ckpt-result::{"loss": 0.5}'""")
        job.finish()
        assert "hello from ada" in job.log
        assert job.memory.reading.result == {"loss": 0.5}

    def test_a_script_and_a_folder_that_were_missing_are_found_once_a_job_has_made_them(self, site):
        arguments = {"workdir": site.work / "made", "script_path": "fail.sh"}
        with pytest.raises(SetupError, match="does not exist"):
            site.job(**arguments).finish()
        site.write("made/fail.sh", "#!/bin/bash\necho last words; exit 3\n")
        with pytest.raises(JobFailedError, match=r"(?s)exit code 3.*last words"):
            site.job(**arguments).finish()

    def test_a_retry_on_another_login_node_reattaches(self, site):
        first, retry = (site.job(command=f"echo once >> events; {GATE}", try_number=number) for number in (1, 2))
        retry.host = site.host("other_login")
        site.shell("[ ! -e .ckpt ]", "other_login")
        first.step()
        retry.until_logged("Reattached")
        site.open_gate()
        assert retry.finish() == first.finish()
        assert site.read("events") == "once\n"


class TestCampaigns:
    def script(self, site, body):
        site.write("scripts/tile.sh", f'#!/bin/bash\necho "start $TILE" >> events\n{body}\n')

    @pytest.mark.parametrize(("nfs_version", "output"), [("v3", "out/tile{tile}.h5"), ("v4", "out/{tile}/result.h5")])
    def test_each_tile_runs_once(self, site, output):
        self.script(site, 'mkdir -p "${TILE_OUTPUT%/*}"; echo made > "$TILE_OUTPUT"')
        result = site.campaign(tiles="1-4", tile_output=output, tiles_per_job=2, output_wait=0).finish()
        assert (result["complete"], site.starts()) == (True, {1: 1, 2: 1, 3: 1, 4: 1})

    def test_the_size_of_an_output_that_was_seen_half_written_is_not_held_against_it(self, site):
        self.script(site, f'echo half > "$TILE_OUTPUT"; {GATE}; seq 100 >> "$TILE_OUTPUT"')
        campaign = site.campaign(tiles="1", min_size=100, validate="true")
        campaign.until(lambda: site.read("out/tile1.h5"))
        site.shell("ls -l out", "cluster")
        site.open_gate()
        assert (campaign.finish()["complete"], site.starts()) == (True, {1: 1})

    def test_an_output_that_was_moved_aside_is_not_taken_for_the_new_one(self, site):
        site.write("out/tile1.h5", "old")
        self.script(site, GATE)
        campaign = site.campaign(tiles="1", redo="1", max_attempts=1, output_wait=0)
        campaign.until(site.starts)
        site.open_gate()
        assert campaign.finish()["failed_tiles"] == "1"

    def test_an_output_that_another_node_of_the_job_wrote_is_validated(self, site):
        self.script(site, f"mkdir once || exit 1; {GATE}")
        campaign = site.campaign(tiles="1", validate='grep -q made "$TILE_OUTPUT"', max_attempts=1)
        campaign.until(site.starts)
        site.shell("echo made > out/tile1.h5", "other_login")
        site.open_gate()
        assert (campaign.finish()["complete"], site.starts()) == (True, {1: 1})

    def test_two_login_nodes_share_a_campaign(self, site):
        self.script(site, 'echo made > "$TILE_OUTPUT"')
        first, second = site.campaign("first", tiles="1-3"), site.campaign("second", tiles="2-4")
        second.host = site.host("other_login")
        first.step()
        assert [each.finish()["unfinished_tiles"] for each in (second, first)] == ["", ""]
        assert site.starts() == {1: 1, 2: 1, 3: 1, 4: 1}


class TestCheckpoints:
    @both_versions
    def test_evals_and_a_collection(self, site, run):
        run.save("hf", 10, 20, 30)
        spec = {"command": """echo '{"loss": '$CKPT_STEP'}' > "$CKPT_METRICS" """, "workdir": str(site.work)}
        evals = run.evals(evals={"qa": spec}).finish()["evals"]
        assert [each["metrics"] for each in evals] == [{"loss": 30}, {"loss": 20}, {"loss": 10}]
        report = run.collect(keep_last=1, keep_best="loss:min:1", require_evals={"qa": 1})
        assert (report["errors"], run.names()) == ([], {"checkpoint-10", "checkpoint-30"})
        assert site.names("run/.ckpt/checkpoints/purging/*") == []

    @both_versions
    def test_a_save_that_was_seen_half_written_is_resumed_from(self, site, run):
        run.save("hf", 10, 20)
        site.shell(CUT_SHORT)
        assert run.latest()["step"] == 10
        site.shell(f"cp -p whole {WEIGHTS}")
        assert run.latest()["step"] == 20

    @both_versions
    def test_a_save_that_was_cut_short_since_it_was_seen_does_not_cost_the_last_good_one(self, site, run):
        run.save("hf", 10, 20)
        assert run.plan(keep_last=1).steps("delete") == [10]
        site.shell(CUT_SHORT)
        assert run.latest()["step"] == 10
        assert run.collect(keep_last=1)["deleted"] == []

    def test_training_resumes_from_what_its_job_saved_last(self, site, run):
        command = """
            next=run/step-$((CKPT_STEP + 1)); echo "from $CKPT_STEP" >> events
            mkdir $next; echo x > $next/__0_0.distcp; echo x > $next/.metadata; (( CKPT_STEP == 1 ))
        """
        arguments = {"path": run.root, "workdir": site.work, "start_fresh": True, "resume_on": "FAILED"}
        request = TrainingRequest.read(command=command, **arguments)
        Run(site.portal, run.reach.cluster, Training, request, caller=TaskAttempt(name="train")).finish()
        assert site.read("events") == "from 0\nfrom 1\n"

    @both_versions
    def test_a_file_that_is_open_on_the_login_node_is_purged_once_it_is_closed(self, site, run):
        run.save("hf", 10, 20)
        reader = site.shell("exec 7<run/checkpoint-10/optimizer.pt; sleep 600 &>/dev/null & echo $!", "cluster").strip()
        for _ in range(2):
            assert (run.collect(keep_last=1)["errors"], run.names()) == ([], {"checkpoint-20"})
            assert site.names("run/.ckpt/checkpoints/purging/*/files/*/.nfs*")
        site.shell(f"kill {reader}; while [ -e /proc/{reader}/fd/7 ]; do sleep 0.1; done", "cluster")
        assert run.collect(keep_last=1)["errors"] == []
        assert site.names("run/.ckpt/checkpoints/purging/*") == []

    @both_versions
    def test_a_lease_that_another_login_node_has_closed_moves_nothing(self, site, run):
        run.save("hf", 10)
        holder = site.host()
        lease = {"root": str(run.root), "state": f"{run.root}/.ckpt/checkpoints", "lease_id": "stalled"}
        search = {"names": [["checkpoint-10", ["folder"], []]], "json": [], "detect_files": []}
        search |= {name: [] for name in ("late", "payload", "seal", "sought")}
        _, scan = site.run(
            holder.call(
                op(api.make_folder, path=f"{lease['state']}/trash/stalled"),
                op(api.scan, root=lease["root"], searches={"hf": search}, pointers="", only="checkpoint-10"),
            )
        )
        site.shell("cd run/.ckpt/checkpoints/trash; mv stalled stalled.closed", "other_login")  # how closing begins
        entry = {"name": "checkpoint-10", "step": 10, "size": 0}
        item = {"members": {"checkpoint-10": scan["entries"][0]["condition"]}, "link_targets": [], "entry": entry}
        outcome = site.run(holder.one(api.move_to_trash, **lease, items=[item], pointers={}))
        assert (outcome["spared"], run.names()) == ({"checkpoint-10": "another collector took over"}, {"checkpoint-10"})

    def test_the_heartbeat_of_another_login_node_is_heard(self, site):
        site.shell("mkdir alive; touch -d '1 hour ago' alive/holder", "other_login")
        host, arguments = site.host(), {"folder": f"{site.work}/alive", "own": "clock"}
        assert site.run(host.one(api.heartbeat_ages, **arguments))["holder"] > 3000
        site.shell("touch alive/holder", "other_login")
        assert site.run(host.one(api.heartbeat_ages, **arguments))["holder"] < 3000
