"""Follow the checkpoints tutorial on the demo's sandbox, and compare what it prints with what the page shows."""

import re

from ckpt_provider._sandbox.daemons import wait_until
from tests.support.manual import example, tokens

_AGE = re.compile(r"(?<=MiB) +\d[\d.]* (s|min)\b")


def assert_as_shown(words, printed):
    """The page's output that holds these words was printed, but for ages, spacing and what it leaves out with "…"."""
    outputs = (token.content for token in tokens("docs/tutorial-checkpoints.md") if token.info == "text")
    (shown,) = (text for text in outputs if words in text)
    printed = " ".join(_AGE.sub("", printed).split())
    for line in _AGE.sub("", shown).splitlines():
        assert re.search(re.escape(" ".join(line.split())).replace("…", r"\S+"), printed), f"{line!r} in {printed!r}"


def succeeded(tutorial, dag_id):
    run = tutorial.finished_run(dag_id)
    assert run.outcome == "success", run.post_mortem()
    return run


def test_the_tutorial(tutorial):
    folder = tutorial.home / "llm"
    tutorial.type(example("docs/tutorial-checkpoints.md", "cat > train.py"))
    tutorial.type(example("docs/tutorial-checkpoints.md", "truncate"))
    assert_as_shown("A plan only", tutorial.type(example("docs/tutorial-checkpoints.md", "ckpt gc")))
    weights = (folder / "checkpoint-100/model.safetensors").read_bytes()

    def runs_in_the_admin_form():
        details = tutorial.airflow.api("GET", "dags/checkpoint_admin/details")
        return details and details["params"]["run"]["schema"]["examples"]

    for dag_id in ("checkpoint_admin", "checkpoint_gc", "checkpoint_lifecycle", "train_resume"):
        tutorial.await_dag(dag_id)
    tutorial.type(example("docs/tutorial-checkpoints.md", "cat > qa.sh"))
    tutorial.type(example("docs/tutorial-checkpoints.md", "runs:"))
    wait_until(lambda: runs_in_the_admin_form() == ["tutorial"], "Airflow to read the new config", every=0.5)

    for _ in range(2):
        tutorial.type(example("docs/tutorial-checkpoints.md", "trigger checkpoint_lifecycle"))
        succeeded(tutorial, "checkpoint_lifecycle")
        wait_until(lambda: not tutorial.type("squeue --noheader"), "the uploads and evals to end", every=0.5)
    assert_as_shown("upload proven", tutorial.type(example("docs/tutorial-checkpoints.md", "ckpt ls")))

    tutorial.type(example("docs/tutorial-checkpoints.md", "ckpt pin"))
    tutorial.type(example("docs/tutorial-checkpoints.md", "trigger checkpoint_gc"))
    log = succeeded(tutorial, "checkpoint_gc").log("run.collect")
    assert_as_shown("1 deleted", "\n".join(record["event"] for record in log))
    assert not (folder / "checkpoint-100").exists()

    tutorial.type(example("docs/tutorial-checkpoints.md", "ckpt restore"))
    assert (folder / "checkpoint-100/model.safetensors").read_bytes() == weights

    assert_as_shown("Step: 500", tutorial.type(example("docs/tutorial-checkpoints.md", "ckpt latest")))
    tutorial.type(example("docs/tutorial-checkpoints.md", "trigger train_resume"))
    succeeded(tutorial, "train_resume")
    assert "starting from step 500" in (tutorial.home / "train.log").read_text()
    assert (folder / "checkpoint-800/trainer_state.json").exists()
