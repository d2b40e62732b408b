"""Finding the error in a log, and grouping errors."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckpt_provider._engine.arrays import error_text, report
from ckpt_provider._engine.ranges import Ranges
from tests.arrays import large

TRACEBACK = """\
loading
Traceback (most recent call last):
  File "/w/train.py", line 12, in <module>
    raise KeyError(name)
KeyError: 'lr'
"""
CUDA = """\
[rank3]: RuntimeError: CUDA error: device-side assert triggered
[rank3]: CUDA kernel errors might be asynchronously reported at some other API call.
[rank3]: For debugging consider passing CUDA_LAUNCH_BLOCKING=1
[rank3]: Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

"""
SRUN = "srun: error: gpu07: tasks 0-3: Exited with exit code 1\nsrun: Terminating StepId=4411.0\n"
TORCHRUN = """\
E0102 10:00:01.5 88 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 91)
Traceback (most recent call last):
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
  traceback : To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html
============================================================
"""
MPIRUN = "-" * 74 + "\nPrimary job  terminated normally, but 1 process returned\na non-zero exit code.\n" + "-" * 74
WORDS = ["".join(letters) for letters in product("bdfgk", "aeiou", "lmnp")]


@pytest.mark.parametrize(
    ("log", "error"),
    [
        (TRACEBACK, "KeyError: 'lr'"),
        (TRACEBACK + SRUN, "KeyError: 'lr'"),
        (TRACEBACK + TORCHRUN + SRUN, "KeyError: 'lr'"),
        (TRACEBACK + "Job finished\n", "KeyError: 'lr'\nJob finished"),
        (CUDA + SRUN, "[rank3]: RuntimeError: CUDA error: device-side assert triggered"),
        ("the mesh is not closed\n" + MPIRUN, "the mesh is not closed"),
        ("srun: error: n1: task 0: Segmentation fault\n" + SRUN, "srun: error: n1: task 0: Segmentation fault"),
        ("L2 error: 0.03\n 10%\r 90%\rdiverged\n", "diverged"),
        (TRACEBACK + "--- tile 3, job 12_3 ---\nno licence\n", "no licence"),
        (TRACEBACK + "--- item a%20b, job 12 ---", ""),
        ("x" * 5000, "x" * 400),
        ("", ""),
    ],
)
def test_the_error_is_found_behind_what_launchers_add(log, error):
    assert error_text.find(log) == error


def grouped(*errors):
    return dict(error_text.groups(dict(enumerate(errors))).values())


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: {}", "'/w/in/a b.h5'", "'oak/x'"),
        ("{}: line 12: solve: command not found", "/w/.ckpt/arrays/9f/tile3.script", "/w/.ckpt/arrays/0a/script"),
        ("cat: {}: No such file or directory", "oak.fastq.gz", "elm.txt"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU", "2.00 GiB", "512.00 MiB"),
        ("srun: error: {}: task 0: Bus error", "gpu07", "node-b12"),
        ("ValueError: cannot reshape into shape ({})", "3, 4", "10,20,30"),
        ("loss {} at 0x7f3a is too high", "-1.5e-07", "12"),
        ("{} 10:00:01 the solver stopped", "Mon Jan  5", "Tue Feb 10"),
    ],
)
def test_errors_that_differ_in_numbers_and_paths_are_one(template, one, other):
    assert grouped(template.format(one), template.format(other)) == {template.format("…"): [0, 1]}


def test_other_words_are_other_errors():
    errors = ["KeyError: 'lr'", "KeyError: 'seed'", "[Errno 13] Permission denied: '/a'", "[Errno 2] No such: '/a'", ""]
    assert grouped(*errors) == {error: [index] for index, error in enumerate(errors)}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("KeyError: '{}' is unknown", "KeyError: … is unknown"),
        ("ValueError: the sample {} is empty", "ValueError: …"),
        ("sample {} is empty", "sample …"),
        ("{}", error_text.VARIOUS),
    ],
)
def test_errors_that_differ_for_every_tile_do_not_hide_a_common_one(template, text):
    found = grouped("no licence 1", "no licence 2", *map(template.format, WORDS))
    assert found == {"no licence …": [0, 1], text: list(range(2, 102))}


def test_a_rare_error_stays_apart_from_many_that_differ():
    assert grouped("Killed", *(f"KeyError: '{word}'" for word in WORDS))["Killed"] == [0]


@given(st.lists(st.text(" a/1.:'\"b\n", max_size=12), max_size=40))
def test_each_error_is_in_one_of_a_few_groups(errors):
    found = error_text.groups(dict(enumerate(errors))).values()
    assert sorted(member for _, members in found for member in members) == list(range(len(errors)))
    assert len(found) <= error_text.MOST_GROUPS


def test_the_tab_has_the_groups_of_the_report_whatever_the_tiles_that_recovered_said():
    failed = Ranges.parse("3-300:3")  # these exit 1, and as in the first release only their last lines are stored
    ledger = large.ledger_of(300, Ranges.parse("1-300"), failed)
    for tile, word in zip(failed, WORDS, strict=True):
        ledger.failures[tile][0].last_line = f"sample {word} is empty"
    ledger.done |= failed - failed.first(3)
    reported = report.failure_groups(ledger, ledger.runs["run"], ledger.full - ledger.done)
    shown = large.published(ledger)["tile_map"]["causes"]
    assert [each["tiles"] for each in reported] == ["3", "6", "9"]
    assert [(c["error"], c["failed"]) for c in shown if c["failed"]] == [(g["error"], g["tiles"]) for g in reported]
