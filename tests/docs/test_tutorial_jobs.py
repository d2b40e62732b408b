"""The jobs tutorial, typed into the shell of the demo's sandbox."""

import re

from tests.support.manual import example, tokens


def test_a_tile_fails_and_is_backfilled_and_a_sweep_gains_a_file(tutorial):
    tutorial.type(example("docs/tutorial-jobs.md", "damaged"))
    tutorial.type(example("docs/tutorial-jobs.md", "#SBATCH"))
    tutorial.type(example("docs/tutorial-jobs.md", "SlurmTileOperator"))
    tutorial.await_dag("count_lines")
    trigger = example("docs/tutorial-jobs.md", "trigger count_lines")
    tutorial.type(trigger)
    assert tutorial.finished_run("count_lines").outcome == "failed"

    (shown,) = (t.content for t in tokens("docs/tutorial-jobs.md") if t.type == "fence" and "tile 5" in t.content)
    status = tutorial.type(example("docs/tutorial-jobs.md", "ckpt tiles status"))
    assert shown.replace("…", str(tutorial.home)) in re.sub(r"job \d+_", "job 81_", status)
    listed = tutorial.type(example("docs/tutorial-jobs.md", "ls ~/run/out"))
    assert listed.split() == [f"{tile}.txt" for tile in (1, 2, 3, 4, 6, 7, 8, 9)]

    tutorial.type(example("docs/tutorial-jobs.md", "seq 500"))
    tutorial.type(trigger)
    backfill = tutorial.finished_run("count_lines")
    assert (backfill.outcome, backfill.xcom("count")["skipped"]) == ("success", 8)
    counts = tutorial.type(example("docs/tutorial-jobs.md", "cat ~/run/out"))
    assert counts.split() == [str(100 * tile) for tile in range(1, 10)]

    tutorial.type(example("docs/tutorial-jobs.md", "Ishmael"))
    tutorial.await_dag("slurm_sweep")
    trigger = example("docs/tutorial-jobs.md", "trigger slurm_sweep")
    tutorial.type(trigger)
    assert tutorial.finished_run("slurm_sweep").outcome == "success"
    tutorial.type(example("docs/tutorial-jobs.md", "anna.txt"))
    tutorial.type(trigger)
    report = tutorial.finished_run("slurm_sweep").xcom("sweep")
    assert (report["done"], report["skipped"]) == (3, 2)
    words = tutorial.type(example("docs/tutorial-jobs.md", "grep . ~/run/words"))
    assert re.findall("words/(.*)", words) == ["anna.txt:5", "cities.txt:6", "moby dick.txt:3"]
