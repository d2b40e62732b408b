"""Past a limit, input is refused before it costs anything. Below it, cost follows size."""

import cProfile
import os
import tracemalloc

import pytest

from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.config.yaml_files import read_mapping
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import InputError


def campaign(tiles):
    return TileRequest.read(script_path="a", tile_output="{tile}", tiles=tiles)


def peak_of_refusal(cause, function, argument):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            function(argument)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "tiles", ["1-99999999999", "1-99999999999:2", "0-10000000", "1-1e14", range(10**11), range(0, 10**11, 3)], ids=str
)
def test_too_many_tiles_allocate_nothing(tiles):
    assert peak_of_refusal("more than 10?,000,000 numbers", campaign, tiles) < 200_000


def test_the_most_tiles_are_one_range():
    assert campaign("1-10000000").tiles.spans == ((1, 10_000_000),)


def test_of_a_huge_file_only_the_start_is_read(file):
    os.truncate(path := file("runs:"), 1 << 30)
    assert peak_of_refusal("larger than 1 MiB", read_mapping, path) < 2 << 20


def aliases(first, uses):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {uses(f'*a{n}')}\n" for n in range(12))


HUGE = {
    "lists of aliases": (aliases("[]", lambda last: f"[{', '.join([last] * 9)}]"), "passes 200,000 values"),
    "merges of aliases": (aliases("{}", lambda last: f"{{<<: [{', '.join([last] * 9)}]}}"), "passes 200,000 values"),
    "aliases of a long text": (aliases("x" * 50_000, lambda last: f"[{last}, {last}]"), "passes 4 MiB"),
    "an alias of itself": ("a: &a [*a]", "50 levels on line 1"),
    "nesting": ("a: " + "[" * 100_000, "nested more than 50 deep"),
    "runs": ("runs:\n" + "".join(f"  r{n}:\n" for n in range(1001)), "more than 1,000 runs"),
    "defaults": (
        f"defaults: {{exclude: {'x' * 50_000}}}\nruns:\n" + "".join(f"  r{n}:\n" for n in range(100)),
        "passes 4 MiB",
    ),
    "digits": (f"runs: {{a: {{path: a, keep_within: {'1' * 100_000}x}}}}", "cannot read the duration"),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_config_that_blows_up_is_refused(load, name):
    text, cause = HUGE[name]
    with pytest.raises(InputError, match=cause):
        load(text)


def test_a_script_may_be_as_large_as_slurm_takes():
    text = "#!/bin/sh\n:".ljust((4 << 20) - 1)
    assert Script.parse(text, "a.sh").text == text
    with pytest.raises(InputError, match="larger than the 4 MiB"):
        Script.parse(text + " ", "a.sh")


def calls(function, argument):
    """A measure of cost that a busy machine does not change."""
    with cProfile.Profile() as profile:
        function(argument)
    return sum(entry.callcount for entry in profile.getstats())


GROWING = {
    "runs": lambda n: "runs:\n" + "".join(f"  r{i}: {{path: /a/{i}-*, s3_root: 's3://b/{i}'}}\n" for i in range(n)),
    "steps": lambda n: f"runs: {{a: {{path: a, keep_steps: {list(range(0, 2 * n, 2))}}}}}",
    "evals": lambda n: "runs:\n a:\n  path: a\n  evals:\n" + "".join(f"   e{i}: {{command: x}}\n" for i in range(n)),
    "ranges": lambda n: ", ".join(f"{4 * i} - {4 * i + 1}" for i in range(n)),
    "directives": lambda n: "#SBATCH --comment=x\n" * n,
}


@pytest.mark.parametrize("name", GROWING)
def test_ten_times_the_size_costs_ten_times_as_much(load, name):
    read = {"ranges": Ranges.parse, "directives": Script.of_command}.get(name, load)
    read(GROWING[name](300))  # or what it leaves in caches would count for one side
    assert calls(read, GROWING[name](300)) < 11 * calls(read, GROWING[name](30))
