"""What ckpt eval does with the jobs of an eval that it is not given."""

import json

from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder


def test_only_a_config_makes_it_forget_them(ckpt, run, tmp_path):
    run.save("hf", 1, 2)
    folder = RunFolder(run.reach.cluster, str(run.root), LayoutChoice())
    run.site.run(folder.scan())
    failed = EvalJob.on(folder.require("1"), name="old", state="failed")
    run.site.run(folder.change(lambda catalog: catalog.add_job(failed)))
    evals = {"new": {"command": "true", "every": 100}}  # no step is due, so Slurm is not needed

    assert ckpt("eval", run.root, "--evals", json.dumps(evals)).code == 0
    assert run.plan(keep_last=1).why(1) == "eval old failed"
    (config := tmp_path / "checkpoints.yaml").write_text(
        json.dumps({"runs": {"big": {"path": str(run.root), "evals": evals}}})
    )
    assert ckpt("eval", "--config", config).code == 0
    assert run.plan(keep_last=1).steps("delete") == [1]
