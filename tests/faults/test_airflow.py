"""Airflow's faults. Most strike a blocking and a deferred run together."""

import pytest

from ckpt_provider._sandbox.daemons import kill
from tests.faults.scene import JOB, TASKS, TILES, Scenes
from tests.support.site import refuse

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults of airflow")]
RUNNING = (JOB, 3, 4, 5)
SECOND_TRY = dict.fromkeys(TASKS, 2)


@pytest.fixture
def scenes(stage):
    return Scenes([stage("blocking"), stage("deferred")])


def await_reattaching(scenes):
    scenes.await_log("Reattached", "job")
    scenes.await_log("2 are done and 6 already queued", "tiles")


def test_kill_9_of_workers_between_sbatch_and_recording_its_id(scenes):
    for scene in scenes:
        scene.site.fault("sbatch", f'id=$("$real" "$@"); {scene.stall("accepted")}; echo $id; exit')
    scenes.start()
    for scene in scenes:
        scene.await_noted("accepted", times=2)
        scene.await_jobs()
        scene.await_held()
        kill([scene.worker(task) for task in TASKS])
        assert not any("Submitted" in scene.log(task) for task in TASKS)
    scenes.await_log("Found job", "tiles", "job")
    scenes.resume("accepted")
    scenes.await_held(times=2)  # so the dead worker's agent wakes after another has taken over
    scenes.finish(tries=SECOND_TRY)
    scenes.check_undisturbed()


def test_kill_9_of_the_triggerer(stage, airflow):
    """Meanwhile one run's jobs end, one run is marked failed, and one is marked failed and then cleared."""
    ended, marked, cleared = scenes = Scenes(stage("deferred") for _ in range(3))
    scenes.go_live()
    with airflow.killed("triggerer"):
        ended.release_jobs()
        marked.mark_failed(*TASKS)
        cleared.mark_failed("tiles", "job")
        cleared.again("tiles", "job")
        await_reattaching(cleared)
        ended.await_made(JOB, *TILES)
        assert (ended.state("tiles"), ended.state("job")) == ("deferred", "deferred")
        assert len(marked.queue()) == 7
    marked.check_cancelled()
    airflow.await_callbacks()
    ended.finish()
    cleared.finish(tries={"tiles": 2, "job": 2})
    Scenes([ended, cleared]).check_undisturbed()


def test_kill_9_of_the_scheduler(scenes, airflow):
    """Its workers live on. The next scheduler takes their tasks for orphans, and starts them again."""
    blocking, deferred = scenes
    scenes.go_live()
    with airflow.killed("scheduler", alone=True) as survivors:
        assert all(blocking.worker(task) in survivors for task in TASKS)
    await_reattaching(blocking)
    scenes.await_held(times=2)
    scenes.release()
    blocking.finish(tries=SECOND_TRY)
    deferred.finish(tries={"collect": 2})
    scenes.check_undisturbed()
    kill(survivors)


def test_clear(scenes):
    scenes.go_live()
    scenes.again(*TASKS)
    await_reattaching(scenes)
    scenes.finish(tries=SECOND_TRY)
    scenes.check_undisturbed()


def test_mark_failed_and_then_clear(scenes):
    scenes.go_live()
    scenes.mark_failed(*TASKS)
    scenes.check_cancelled()
    scenes.release()
    scenes.again(*TASKS)
    scenes.finish(restarted=RUNNING, tries=SECOND_TRY)


def test_dagrun_timeout(scenes):
    scenes.go_live()
    scenes.age_past_dagrun_timeout()
    scenes.await_state("skipped", *TASKS)
    scenes.check_cancelled()


def test_execution_timeout(scenes):
    """Airflow retries a task that timed out, and each retry finishes what the first try left."""
    for scene in scenes:
        for arguments in scene.arguments.values():
            arguments["first_timeout"] = 30
    scenes.go_live()
    scenes.await_log("The task failed: execution_timeout", *TASKS)
    for scene in scenes:
        scene.await_(lambda scene=scene: scene.site.starts().total() >= 2 + 2 * len(RUNNING), "the retries")
    scenes.finish(restarted=RUNNING, tries=SECOND_TRY)
    assert [len(scene.site.calls("scancel")) for scene in scenes] == [2, 2]


def test_giving_up_between_trigger_and_worker(stage, airflow):
    """A failure wakes each trigger, and a pool with no slots keeps its task waiting, as a busy Airflow would."""
    marked, run_failed, timed_out = scenes = Scenes(stage("deferred") for _ in range(3))
    for scene in scenes:
        scene.arguments["job"]["array"] = "0-1"
        failing = "(( SLURM_ARRAY_TASK_ID )) && { until [ -e fail ]; do sleep 0.3; done; exit 1; }"
        scene.site.write("job.sh", scene.site.read("job.sh").replace("\n", f"\n{failing}\n", 1))
    scenes.go_live()
    with airflow.without_slots():
        for scene in scenes:
            scene.site.open_gate("fail")
            scene.site.slurm.run("scancel", scene.label(5))
        scenes.await_state("scheduled", "tiles", "job")
        marked.mark_failed(*TASKS)
        airflow.api("PATCH", run_failed.dag_run.path, json={"state": "failed"})
        timed_out.age_past_dagrun_timeout()
        scenes.check_cancelled()
    airflow.await_callbacks()


def test_dead_workers_cancel_nothing_until_a_person_gives_up(stage, airflow):
    """One run waits for its retries. In the other, the workers live but cannot reach Slurm in their last seconds."""
    crashed, cut_off = scenes = Scenes(stage("blocking") for _ in range(2))
    scenes.go_live()
    with airflow.without_slots():
        kill([crashed.worker(task) for task in TASKS])
        crashed.await_state("scheduled", *TASKS)
        airflow.await_callbacks()
        crashed.check_undisturbed()
        workers = [cut_off.worker(task) for task in TASKS]
        cut_off.site.fault("scancel", refuse("scancel: error: Unable to contact slurm controller (connect failure)"))
        scenes.mark_failed(*TASKS)
        cut_off.await_(lambda: not any(worker.is_running() for worker in workers), "the workers to be killed")
        assert len(cut_off.queue()) == 7
        cut_off.site.mend("scancel")
        scenes.check_cancelled()
    airflow.await_callbacks()


def test_a_wiped_database(scenes, airflow):
    """A schedule gives its run the same id again. A run of another id finds a single job by its ``job_key``."""
    scenes[1].arguments["job"]["job_key"] = "the one"
    scenes.go_live()
    airflow.wipe()
    assert airflow.sql("SELECT * FROM dag_run") == []
    scenes[1].rename_run()
    scenes.start()
    await_reattaching(scenes)
    scenes.finish()
    scenes.check_undisturbed()
