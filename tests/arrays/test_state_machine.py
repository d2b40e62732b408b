"""
The campaign engine and the agent, whole, under seeded random schedules.

Only Slurm, the batch script and the clock are models; test_campaign.py has the real ones. To replay one schedule with
its log, name its seed: ``CKPT_SEED=17 pytest tests/arrays/test_state_machine.py -k promise``.
"""

import os

from tests.arrays.simulation.stories import play_all

QUICK = 150
EVENTS = {
    *("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NO_OUTPUT", "NODE_FAIL", "PREEMPTED", "late output", "redo"),
    *("kill before sbatch", "kill after sbatch", "kill after claim", "kill after commit", "stall after squeue"),
    *("drop after sbatch", "drop after commit", "silent sbatch", "silent squeue", "silent sacct", "late sbatch"),
    *("scancel of a task", "scancel of a pending array", "requeue", "submit limit", "no accounting"),
    *("raised throttle", "our scancel", "job that ran nothing", "halted", "slots checked"),
    *("stolen from RUNNING", "stolen from PENDING", "stolen from an ended task", "requeue at a stolen tile"),
}


def test_no_schedule_breaks_a_promise(tmp_path, monkeypatch):
    if seed := os.environ.get("CKPT_SEED"):
        play_all([int(seed)], tmp_path, monkeypatch)
    else:
        unreached = EVENTS - set(+play_all(range(-QUICK // 6, QUICK), tmp_path, monkeypatch))
        assert not unreached, f"the schedules no longer reach {unreached}"
