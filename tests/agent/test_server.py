"""The agent, under Python 3.6 in an ASCII locale and under the Python of the tests."""

import asyncio
import inspect
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from ckpt_provider._engine.agent import api, outputs, state
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.checkpoints import idle
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.state.store import ConflictError, Store
from ckpt_provider._engine.transport.bundle import bundle
from ckpt_provider._engine.transport.host import op
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import CkptError, InputError
from tests.support import trees
from tests.support.site import OLD_PYTHON
from tests.support.training_run import TrainingRun


@pytest.fixture(params=[OLD_PYTHON, sys.executable], ids=["3.6", "current"])
def host(request, site):
    site.connect(python=str(request.param), setup=f"{site.setup} LC_ALL=C")
    return site.host()


def test_the_old_python_is_3_6(site):
    site.connect(python=str(OLD_PYTHON))
    argv = ["sh", "-c", "/proc/$PPID/exe -V"]
    assert site.run(site.host().one(api.run, argv=argv, seconds=60, unset=[], env={}))["stdout"].startswith(
        "Python 3.6."
    )


def test_every_operation_runs_with_accents_in_its_paths(site, bucket, host, monkeypatch):
    used, call = set(), host.call
    monkeypatch.setattr(host, "call", lambda *ops, **how: used.update(name for name, _ in ops) or call(*ops, **how))
    site.work = site.work / "données"
    (site.work / "out").mkdir(parents=True)
    body = (
        "(( BOX == 2 )) && gate; (( BOX == 3 )) && once fail && { touch out/tileBOX.h5; echo échec; kill -9 $PPID $$; }"
    )
    site.tile_script(body, "#SBATCH -o logs/BOX")
    site.fault("sbatch", "exit 1", once=True)
    first = site.campaign(tiles="1-3", max_attempts=1)
    first.until_logged("it ends: échec")
    first.step()
    site.open_gate()
    first.finish()
    site.campaign("held", tiles="4", options={"hold": True}).step()
    site.slurm.cancel_all()
    (site.work / "out").rename(site.work / "sortie é")
    (site.work / "out").symlink_to("sortie é")
    assert site.campaign("second", tiles="1-4", validate='grep -q tile "$TILE_OUTPUT"').finish()["complete"]
    held = site.job("held", command="true", options={"hold": True})
    held.step()
    held.cancel()
    job = site.job(command='echo $GREETING; echo ::ckpt-result::\\"é\\"', array="1", env={"GREETING": "grüß"})
    site.wait(job_ids=job.finish().reference).finish()
    assert "grüß" in job.log
    assert job.published["results"] == {"1": "é"}
    run = TrainingRun(site)
    run.save("hf", 1, 2, 3, 4)
    run.write(
        {"checkpoint-1/é": "ü", "checkpoint-4/trainer_state.json": trees.hf_state(4, "é/checkpoint-4")}, trees.when(1)
    )
    before = run.contents()
    run.uploads(s3_root=bucket.uri, run_on="login").finish()
    run.evals(evals={"é": {"command": "echo '{\"é\": 1}' > $CKPT_METRICS"}}, every="latest").finish()
    run.collect(s3_root=bucket.uri, keep_last=3)
    assert run.collect(undo_window="1h")["deleted"] == ["checkpoint-2"]
    for step in (1, 2):
        run.admin("restore", step, run_on="login").finish()
    (run.root / "checkpoint-3/optimizer.pt").unlink()
    run.admin("restore", 3, run_on="login").finish()
    assert run.contents() == before
    folder = {"path": site.work / "autre", "archive_root": site.work / "dépôt"}
    trees.save(folder["path"], "hf", 1, 2, 3)
    for step in (1, 2, 3):
        trees.write(folder["path"], {f"checkpoint-{step}/é/optimizer.é": "ü"}, trees.when(step))
    before = trees.contents(folder["path"])
    run.uploads(run_on="login", **folder).finish()
    for step, window in ((1, 0), (2, "1h")):
        plan = run.collect(keep_last=3, slim=f"optimizer*:{3 - step}", undo_window=window, **folder)
        assert plan["slimmed"] == [f"checkpoint-{step}"]
    assert len(run.uploads(**folder).finish()["proven"]) == 3
    for step in (1, 2):
        run.admin("restore", step, run_on="login", **folder).finish()
    assert trees.contents(folder["path"]) == before
    assert site.run(host.one(api.find_moved_results, paths=["/gone/é/1"], root=str(run.root))) == ["/gone/é/1"]
    for ledger in run.state.glob("ledger.*"):
        ledger.unlink()
    run.admin("accept_loss", None).finish()
    assert site.run(host.one(api.find_folders, pattern=f"{site.work}/r*")) == [str(run.root)]
    assert site.run(host.one(api.find_files, root=str(run.root), pattern="safetensors", skip=[]))["found"]
    ((size, _),) = site.run(host.one(api.last_writes, paths=[site.write("é.log", "abc"), "/gone/é", str(run.root)]))
    assert size == 3
    results = os.path.dirname(site.write("résultats/é.bin", "x"))
    assert (site.run(host.one(api.remove_results, folder=results, keep_only=[])), os.listdir(results)) == ("", [])
    stamp = idle.stamp(str(run.root), LayoutChoice(), ())
    assert wait_until(lambda: site.run(host.call(stamp))[0], "the clock to tick")["digest"]
    site.write("é/ü/2.in", "7")
    paths = {"items_glob": "é/*/*.in", "item_output": "é/{path}.out"}
    (made,) = site.sweep(command='cp "$ITEM_PATH" "$ITEM_OUTPUT"', **paths).finish()["outputs"]
    assert (made, site.read(made)) == (f"{site.work}/é/é/ü/2.in.out", "7")
    site.write("é/2", "7")
    assert site.run(host.one(api.claims, folder=f"{site.work}/é", spans=[(1, 2)])) == {"2": "7"}
    assert used == {name for name, value in vars(api).items() if inspect.isfunction(value)}


def test_the_types_of_replies_are_not_sent_to_the_cluster():
    program = bundle("server.serve(sys.argv[1])")
    assert "def serve(" in program
    assert "TypedDict" not in program


def test_a_program_is_stopped_at_its_deadline_or_its_cue(site, host):
    def run(line, **how):
        return site.run(host.one(api.run, argv=["sh", "-c", line], unset=[], env={}, **how))

    assert run("sleep 600", seconds=0.1)["status"] == "stopped"
    assert run("echo retrying >&2; sleep 600", seconds=600, stop_at="retrying")["status"] == "stopped"
    assert run("echo 12; sleep 5 & exit 3", seconds=600) == {"status": 3, "stdout": "12\n", "stderr": ""}


@pytest.mark.parametrize("poll", ["", "a poll"])
def test_a_reply_that_cannot_be_encoded_is_an_error_and_the_agent_goes_on(site, host, poll):
    """No codec can write half of a surrogate pair, though JSON can spell one."""
    entry = {"format": 1, "name": "\ud800", "members": [], "deleted": 0}
    site.write("state/trash/a.closed/0/entry.json", json.dumps(entry))
    with pytest.raises(CkptError, match="UnicodeEncodeError"):
        site.run(asyncio.wait_for(host.call(op(api.list_trash, state=f"{site.work}/state"), poll=poll), 30))
    assert site.run(host.one(api.exists, path=str(site.work)))


def test_following_a_log_starts_again_when_it_shrinks(site, host):
    path = site.write("log", "new\n")
    (chunk,) = site.run(host.call(op(api.read_new_lines, path=path, offset=100, limit=1000, final=False)))
    assert chunk == {"text": "new\n", "offset": 4, "skipped": 0}


def test_a_file_that_stat_misses_is_found_by_listing(tmp_path, monkeypatch):
    (tmp_path / "t2").touch()
    monkeypatch.setattr(os.path, "lexists", lambda path: False)
    assert outputs.existing_outputs(f"{tmp_path}/t{{tile}}", [[1, 3]]) == [[2, 2]]


def test_a_heartbeat_that_goes_after_the_listing_silences_no_other(tmp_path, monkeypatch):
    def stat(path):
        (tmp_path / "ending").unlink(missing_ok=True)
        return os.stat(path)

    for name in ("ending", "holder"):
        (tmp_path / name).touch()
    monkeypatch.setattr(state.nfs, "stat", stat)
    assert state.heartbeat_ages(str(tmp_path), "clock").keys() == {"clock", "holder"}


def add_up(folder):
    added = 0
    while added < 50:
        loaded = state.load(folder, -1)
        added += state.commit(folder, loaded["revision"] + 1, str(int(loaded["text"] or 0) + 1))


def test_racing_writers_lose_no_update(tmp_path):
    with ProcessPoolExecutor(4) as pool:
        list(pool.map(add_up, [str(tmp_path)] * 4))
    loaded = state.load(str(tmp_path), -1)
    assert int(loaded["text"]) == loaded["revision"] >= 200
    assert len(os.listdir(tmp_path)) <= 8


@pytest.mark.parametrize("ahead", [1, 10])
def test_a_stale_writer_loses_even_after_its_revision_was_pruned(site, ahead):
    stale, busy = (Store(site.host(), str(site.work / "l"), Ledger()) for _ in range(2))
    for busy.value.serial in range(1, ahead + 1):
        site.run(busy.commit())
    stale.value.serial = 99
    with pytest.raises(ConflictError):
        site.run(stale.commit())
    site.run(stale.refresh())
    assert stale.value.serial == ahead


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format": 1, "do', "is damaged"), ("", "is damaged"), (json.dumps({"format": 99}), "upgrade")],
)
def test_a_ledger_that_cannot_be_read_is_left_alone(site, text, cause):
    site.write("l/ledger.3.json", text)
    with pytest.raises(InputError, match=cause):
        site.run(Store(site.host(), str(site.work / "l"), Ledger()).refresh())
    assert site.read("l/ledger.3.json") == text
