"""The pure policy: examples of each rule, and seeded properties of the always-keep rules."""

import math
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckpt_provider._engine.checkpoints.catalog import Catalog, Pin
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.retention import slimming
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy, RetentionRequest
from ckpt_provider._engine.checkpoints.retention.decisions import Verdict, decide, deletion_order
from ckpt_provider._engine.checkpoints.retention.rules import KEEP_RULES
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.storage.verification import Verification
from ckpt_provider.errors import InputError

NOW = 10**6


def checkpoint(step, **fields):
    name = f"c{step}"
    return Checkpoint(**{"name": name, "step": step, "members": {name: ""}, "saved": step, "changed": step, **fields})


def decisions(checkpoints, catalog=None, unproven=None, **policy):
    tree = Snapshot("/run", NOW, LAYOUTS["hf"], checkpoints)
    return decide(tree, catalog or Catalog(), RetentionPolicy.read(**policy), unproven or {})


def kept(checkpoints, *more, **policy):
    return [d.checkpoint.step for d in decisions(checkpoints, *more, **policy) if d.verdict is not Verdict.DELETE]


TEN = [checkpoint(step, metrics={"loss": abs(step - 42)}) for step in range(10, 101, 10)]


@pytest.mark.parametrize(
    ("policy", "steps"),
    [
        ({}, [90, 100]),
        ({"keep_last": 0}, [100]),
        ({"keep_last": "99"}, list(range(10, 101, 10))),
        ({"keep_last": 1, "keep_steps": [20, 25]}, [20, 100]),
        ({"keep_last": 1, "keep_steps": "[20, 30]"}, [20, 30, 100]),
        ({"keep_last": 1, "keep_steps": "10 - 30, 50"}, [10, 20, 30, 50, 100]),
        ({"keep_last": 1, "keep_every": 40}, [40, 80, 100]),
        ({"keep_last": 1, "keep_best": "loss:min:2"}, [40, 50, 100]),
        ({"keep_last": 1, "keep_best": {"metric": "loss", "mode": "MAX", "count": 2}}, [90, 100]),
        ({"keep_last": 1, "keep_within": "25s"}, [80, 90, 100]),
        ({"keep_last": 2, "keep_steps": 10, "keep_every": 60, "keep_best": "loss:min"}, [10, 40, 60, 90, 100]),
        ({"max_deletions": 3}, [40, 50, 60, 70, 80, 90, 100]),
    ],
)
def test_rules_join_by_union(policy, steps):
    assert kept(TEN, **policy) == steps


def test_every_keep_argument_has_its_rule():
    assert set(KEEP_RULES) == {name for name in RetentionPolicy.model_fields if name.startswith("keep_")}


@pytest.mark.parametrize("mode", ["min", "max"])
def test_nan_is_worst_and_unknown_is_kept(mode):
    losses = {1: math.nan, 2: 5.0, 4: math.nan}
    some = [checkpoint(step, metrics={"loss": losses[step]} if step in losses else {}) for step in (1, 2, 3, 4)]
    assert kept(some, keep_last=0, keep_best=f"loss:{mode}") == [2, 3, 4]


def test_an_evals_metric_is_not_awaited_where_the_eval_never_runs():
    catalog = Catalog()
    for step in (20, 40):
        catalog.add_job(EvalJob(name="qa", checkpoint=f"c{step}", save="", state="done", metrics={"f1": -step}))
    assert kept(TEN[:7], catalog, keep_last=1, keep_best="qa.f1:max", require_evals={"qa": 20}) == [20, 60, 70]


def test_order_goes_by_number_and_a_rollback_protects_both_newest():
    some = [checkpoint(10), checkpoint(20, saved=500), checkpoint(30), checkpoint(40), checkpoint(50)]
    found = decisions(some, keep_last=1)
    assert [each.checkpoint.step for each in found if each.keeps] == [20, 50]
    assert found[1].reasons == ["the newest complete checkpoint by time; was the run rolled back?"]


def test_an_incomplete_one_goes_only_when_asked_old_and_superseded():
    some = [
        checkpoint(10, incomplete_reason="x"),
        checkpoint(20, incomplete_reason="x", changed=NOW - 5),
        checkpoint(30),
        checkpoint(40, incomplete_reason="x"),
    ]
    assert kept(some) == [10, 20, 30, 40]
    assert kept(some, remove_incomplete_after="1h") == [20, 30, 40]


def test_a_marker_of_an_earlier_save_does_not_count():
    some = [checkpoint(1000, found_files={"ok": 1}), checkpoint(2000, found_files={"ok": 2000}), checkpoint(3000)]
    assert decisions(some, keep_last=1, require_markers="ok")[0].reasons == ["ok is older than this save"]
    assert kept(some, keep_last=1, require_markers="ok") == [1000, 3000]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"keep_last": -1}, "keep_last"),
        ({"keep_every": 0}, "keep_every"),
        ({"keep_steps": "1,000"}, "thousands"),
        ({"keep_within": 7}, "has no unit"),
        ({"undo_window": "soon"}, "like 90s, 36h"),
        ({"keep_best": 3}, "eval_loss:min:3"),
        ({"keep_best": {"metric": "loss"}}, "mode"),
        ({"s3_root": "bucket/run"}, "s3://bucket/folder"),
        ({"slim": "optimizer*"}, "slim needs archive_root"),
        ({"slim": "true", "archive_root": "/a"}, r"like optimizer\*:2"),
        ({"slim": {"keep_full": 2}, "archive_root": "/a"}, "drop"),
        ({"slim": {"drop": []}, "archive_root": "/a"}, "name the files to drop"),
        ({"slim": "optimizer*:0", "archive_root": "/a"}, "keep_full"),
        ({"slim": "../optimizer*", "archive_root": "/a"}, "inside a checkpoint"),
        ({"require_markers": ["../done"]}, "inside a checkpoint"),
        ({"hash_on_login": "20"}, "with a unit"),
        ({"delete": "maybe"}, "delete"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        RetentionRequest.read(path="run", **arguments)


@pytest.mark.parametrize("text", ["2 weeks", "14d", "336 h", "14-00:00:00", "14 days, 0:00:00", 1209600, "1209600"])
def test_durations_as_people_and_templates_write_them(text):
    assert RetentionPolicy.read(keep_within=text).keep_within == 14 * 86400


def test_a_short_timedelta_has_its_unit():
    assert RetentionPolicy.read(keep_within=timedelta(seconds=5)).keep_within == 5


def test_what_cannot_be_moved_does_not_use_up_the_cap():
    assert kept([checkpoint(1, read_only=True), checkpoint(2), checkpoint(3)], keep_last=1, max_deletions=1) == [1, 3]


NAMES = [f"c{number}" for number in range(9)]
some_names = st.sets(st.sampled_from(NAMES), max_size=2)
ARCHIVES = [{}, {}, {"s3_root": "s3://b"}, {"archive_root": "/a"}, {"archive_root": "/a", "archive_every": 2}]


@st.composite
def worlds(draw):
    checkpoints = [
        Checkpoint(
            name,
            draw(st.integers(0, 12)),
            members={name: ""},
            series=draw(st.sampled_from(["", "", "", "other"])),
            saved=(saved := draw(st.integers(0, 12))),
            changed=draw(st.sampled_from([saved, saved, NOW])),
            incomplete_reason=draw(st.sampled_from(["", "", "is cut short"])),
            resumable=draw(st.sampled_from([True, True, False])),
            keep_reasons=draw(st.sampled_from([[], [], [], [], ["leased"]])),
            metrics=draw(st.dictionaries(st.just("m"), st.floats())),
            found_files=draw(st.sampled_from([{}, {"ok": 20}, {"ok": 20}])),
            link_targets=draw(st.one_of(st.just(set()), st.just(set()), some_names)),
        )
        for name in NAMES[: draw(st.integers(1, len(NAMES)))]
    ]
    tree = Snapshot("/run", NOW, LAYOUTS["hf"], sorted(checkpoints, key=lambda each: each.by_step))
    tree.pointer_targets = {"latest": sorted(draw(some_names))}
    catalog = Catalog(pins=dict.fromkeys(draw(some_names), Pin()))
    for name in sorted(draw(some_names)):
        catalog.add_job(EvalJob(name="e", checkpoint=name, save=""))
    options = {
        "keep_steps": st.lists(st.integers(0, 12), max_size=2),
        "keep_every": st.integers(2, 9),
        "keep_best": st.sampled_from(["m:min", "m:max:2"]),
        "keep_within": st.sampled_from(["0s", "3s"]),
        "require_markers": st.just(["ok"]),
        "skip_evals": st.booleans(),
        "remove_incomplete_after": st.sampled_from([0, "1h"]),
        "max_deletions": st.integers(0, 4),
    }
    given = draw(st.fixed_dictionaries({"keep_last": st.integers(0, 2)}, optional=options))
    policy = RetentionPolicy.read(**given, **draw(st.sampled_from(ARCHIVES)))
    return tree, catalog, policy, dict.fromkeys(NAMES, "") | dict.fromkeys(draw(some_names), "differs")


@settings(max_examples=600)
@given(worlds())
def test_the_always_keep_rules_hold_for_any_policy_and_folder(world):
    tree, catalog, policy, unproven = world
    found = decide(*world)
    gone = {each.checkpoint.name for each in found if each.verdict is Verdict.DELETE}
    staying = [each for each in tree.checkpoints if each.name not in gone]
    for series in {each.series for each in tree.checkpoints}:
        for fit in (lambda c: c.complete, lambda c: c.complete and c.resumable):
            before, after = (
                [c for c in group if c.series == series and fit(c)] for group in (tree.checkpoints, staying)
            )
            assert max((c.step for c in before), default=None) == max((c.step for c in after), default=None)
            assert max((c.saved for c in before), default=None) == max((c.saved for c in after), default=None)
        complete = [c for c in tree.checkpoints if c.series == series and c.complete]
        assert sum(c.name not in gone for c in complete) >= min(policy.keep_last, len(complete))
    assert not gone & {
        *tree.pointer_targets["latest"],
        *catalog.pins,
        *(each.checkpoint for each in catalog.jobs.values()),
    }
    assert not gone & {name for each in staying for name in each.link_targets}
    assert all(each.reasons for each in found)
    assert policy.max_deletions is None or len(gone) <= policy.max_deletions
    assert sorted(each.checkpoint.name for each in deletion_order(found)) == sorted(gone)
    for each in (each for each in tree.checkpoints if each.name in gone):
        assert not each.keep_reasons
        assert each.step not in policy.keep_steps
        if each.complete:
            assert not (policy.archive_root and each.step % (policy.archive_every or 1) == 0 and unproven[each.name])
            assert set(policy.require_markers) <= set(each.found_files)
        else:
            assert NOW - each.changed >= policy.remove_incomplete_after
            assert any(c.complete and c.step >= each.step and c.saved > each.saved for c in tree.checkpoints)


@given(worlds())
def test_a_doubt_or_a_pause_keeps_everything(world):
    assert Verdict.DELETE not in {each.verdict for each in decide(*world, blockers=["the collection is paused"])}
    world[0].pointer_errors.append("latest is empty")
    assert Verdict.DELETE not in {each.verdict for each in decide(*world)}


def verification(name, fault):
    files = {f"{name}/{inner}": [9, 0, 0, 0] for inner in ("model.safetensors", "optimizer.pt", "optimizer.log")}
    proven = list(files)[:2]
    faults = {proven[0]: ("differs", fault)} if fault else {}
    return Verification(files=files, compared=proven, etags=dict.fromkeys(proven, "e"), faults=faults)


def test_slimming_spares_all_that_may_be_loaded_for_any_policy_and_folder():
    slimmed_somewhere = []

    @settings(max_examples=200)
    @given(worlds(), st.integers(1, 2), some_names)
    def check(world, keep_full, unverified):
        tree, catalog, policy, unproven = world
        slim = RetentionPolicy.read(archive_root="/a", slim=f"optimizer*:{keep_full}", keep_steps="0-9")
        policy = policy.model_copy(update={name: getattr(slim, name) for name in slim.model_fields_set})
        verified = {name: verification(name, fault) for name, fault in unproven.items() if name not in unverified}

        def planned(**how):
            found = decide(tree, catalog, policy, unproven, **how)
            slimming.plan(found, tree, catalog, policy, verified, **how)
            return found

        found = planned()
        assert [each.verdict for each in found] == [each.verdict for each in decide(tree, catalog, policy, unproven)]
        assert not any(each.drop for how in ({"blockers": ["paused"]}, {"leased": ()}) for each in planned(**how))
        in_use = {*tree.pointer_targets["latest"], *catalog.pins, *(job.checkpoint for job in catalog.jobs.values())}
        in_use |= {name for each in tree.checkpoints for name in each.link_targets}
        touched = [each for each in found if each.drop or each.verdict is Verdict.DELETE]
        assert policy.max_deletions is None or len(touched) <= policy.max_deletions
        for decision in (each for each in found if each.drop):
            each = decision.checkpoint
            slimmed_somewhere.append(each.name)
            assert (decision.verdict, each.complete, each.keep_reasons) == (Verdict.KEEP, True, [])
            assert list(decision.drop) == [f"{each.name}/optimizer.pt"]
            assert each.name not in in_use | unverified
            assert not unproven[each.name]
            assert set(policy.require_markers) <= set(each.found_files)
            good = [d for d in found if d.checkpoint.series == each.series and not d.checkpoint.unusable_reason]
            full = [d.checkpoint for d in good if d not in touched]
            assert len(full) >= min(keep_full, sum(d.verdict is Verdict.KEEP for d in good))
            for order in (lambda c: c.by_step, lambda c: c.by_time):
                assert max((d.checkpoint for d in good), key=order, default=None) in (*full, None)

    check()
    assert len(slimmed_somewhere) > 5
