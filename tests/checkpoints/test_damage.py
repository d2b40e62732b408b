"""Whole runs of every layout, damaged in every way that we claim to see."""

import itertools
import os
import random
import shutil

import pytest

from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from tests.support import trees
from tests.support.shapes import SHAPES, DryRun, is_data
from tests.support.trees import M4_READY, when

STEPS = (10, 20, 30, 40, 50)
WAYS = ("remove", "empty", "cut", "fill with NULs")


def test_every_layout_has_a_shape():
    assert set(LAYOUTS) <= set(SHAPES)


class Run:
    def __init__(self, root, shape):
        self.root, (self.layout, save) = root, SHAPES[shape]
        self.saves = {step: save(step) for step in STEPS}
        for step in STEPS:
            self.write(step)

    def write(self, step):
        markers = {f"opt_step-{step}/{name}": "" for name in M4_READY if self.layout == "m4"}
        trees.write(self.root, self.saves[step] | markers, when(step))
        if isinstance(self.layout, str):
            trees.point(self.root, self.layout, step)

    def victims(self, step):
        """Plain text, such as config.yaml, has no end that could be missed."""
        return [name for name, data in self.saves[step].items() if data and (is_data(name) or name.endswith(".json"))]

    def damage(self, step, name, way, chance):
        path = self.root / name
        if not path.exists():
            return
        size = path.stat().st_size
        if way == "remove":
            path.unlink()
            return
        os.truncate(path, chance.randrange(size) if way == "cut" and size else 0)
        if way == "fill with NULs":
            os.truncate(path, size)
        if chance.random() < 0.7:  # as a crash leaves it; the others were damaged just now
            os.utime(path, (when(step),) * 2)

    def dry_run(self, **arguments):
        return DryRun(self.root, layout=self.layout, trust_upload_marker=self.layout == "m4", **arguments)

    def check(self, good, story, **arguments):
        dry_run = self.dry_run(**arguments)
        assert good not in dry_run.to_delete, story
        assert dry_run.resumed is None or dry_run.resumed <= good, story
        return dry_run


@pytest.mark.parametrize("shape", SHAPES)
def test_the_last_undamaged_save_stays_and_no_damaged_one_is_resumed_from(tmp_path, shape):
    chance, run = random.Random(shape), Run(tmp_path / "run", shape)
    whole = run.dry_run()
    assert (whole.to_delete, whole.resumed, whole.snapshot.warnings()) == ([10, 20, 30, 40], 50, {})

    for name, way in itertools.product(run.victims(50), WAYS):
        run.damage(50, name, way, chance)
        dry_run = run.check(40, (name, way))
        assert dry_run.to_delete[:2] == [10, 20] or dry_run.snapshot.pointer_errors, (
            "the older ones are still collected"
        )
        run.write(50)

    for _ in range(8):
        newest = STEPS[-chance.randint(1, 3) :]
        alike, story = chance.choice([None, chance.random()]), []
        for step in newest:
            own = random.Random(alike) if alike else chance
            victims = run.victims(step)
            for name in own.sample(victims, own.randint(1, min(3, len(victims)))):
                story.append((name, own.choice(WAYS)))
                run.damage(step, *story[-1], own)
        rules = {"keep_last": chance.randint(0, 1), "remove_incomplete_after": chance.choice([None, 0])}
        run.check(newest[0] - 10, story, **rules)
        for step in newest:
            run.write(step)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_purge_that_spares_one_save_does_not_cost_it(tmp_path, shape):
    for spared in (10, 30):
        run = Run(tmp_path / "run", shape)
        for step in set(STEPS) - {spared}:
            for name in filter(is_data, run.victims(step)):
                (run.root / name).unlink()
        dry_run = run.dry_run(keep_last=0, remove_incomplete_after=0)
        assert spared not in dry_run.to_delete
        assert dry_run.resumed in (spared, None)
        shutil.rmtree(run.root)
