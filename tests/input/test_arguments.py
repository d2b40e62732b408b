"""Operators' arguments, as DAG files, forms and templates give them."""

from datetime import timedelta
from pathlib import Path

import pytest

from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.checkpoints.retention.config import Best, RetentionRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import options
from ckpt_provider._runtime.ssh_connection import _Extras
from ckpt_provider.errors import InputError

NEEDED = {
    RetentionRequest: {"path": "run"},
    JobRequest: {"command": "true"},
    TileRequest: {"script_path": "a.sh", "tiles": "1-9", "tile_output": "{tile}"},
    EvalRequest: {"path": "run", "evals": {"a": {"command": "true"}}},
    CiRun: {"repository": "r"},
    RunRequest: {},
    _Extras: {},
}


def read(name, value):
    kind = next(kind for kind in NEEDED if name in kind.model_fields)
    needed = {} if name in ("script_path", "local_script") else NEEDED[kind]  # in place of the command
    return getattr(kind.read(**needed | {name: value}), name)


def spread(rows):
    return [pytest.param(name, each, end, id=f"{name}={each!r}") for name, end, forms in rows for each in forms]


CLEAN = [
    ("keep_every", 1000, [1000, 1000.0, "1000", " 1000\r\n", "1_000", "1e3", "1000.0", "+1000", "01000", "\xa01000"]),
    ("keep_every", None, [None, "", "  ", "None"]),
    ("every", 1000, ["1e3", "1_000", 1000]),
    ("every", "latest", [" Latest"]),
    ("delete", True, [True, "True", "true", "TRUE", " yes ", "on", "1", 1]),
    ("delete", False, [False, "False", "false ", "No", "off", "0", 0, "", "None", None]),
    ("keep_within", 129600, ["36h", "36 Hours", "1.5d", "1d 12h", "1d12h", "1 day, 12 hours", "1-12", "36:00:00"]),
    ("keep_within", 129600, ["1-12:00:00", timedelta(hours=36), "1 day, 12:00:00", 129600, "129600.0", "2160min"]),
    ("keep_within", 1209600, ["2w", "2 weeks"]),
    ("keep_within", 30, ["30s", timedelta(seconds=30)]),
    ("output_wait", 90, [90, "90", "90.0", "90s", "1.5m", "1 min 30 sec", "0:01:30", timedelta(seconds=90)]),
    ("timeout", 1800, ["1800", "30m", 1799.5]),
    ("max_time", 90, [90, "90", "90:00", "1:30:00", "1h30m", "0-1:30", timedelta(minutes=90), 90.0]),
    ("hash_on_login", 3 << 29, ["1.5G", "1.5 GB", "1.5gib", "1536M", 3 << 29, f"{3 << 29} bytes"]),
    ("hash_on_login", 0, [0, "0", "0G"]),
    ("max_memory", 65536, ["64G", "64 gb", "65536", 65536]),
    ("warn_free_percent", 7.5, [7.5, "7.5", "7.5%", "7.5 %"]),
    ("tiles", Ranges(((1, 5), (9, 9))), ["1 - 5, 9", "1\u20135,9", "9,1-5,", "1-5\r\n9\r\n", "1-5,\xa09", "01-05,09"]),
    (
        "tiles",
        Ranges(((1, 5), (9, 9))),
        [[1, 2, 3, 4, 5, 9], {1, 2, 3, 4, 5, 9}, ("1-5", 9), "[1, 2, 3, 4, 5, 9]", "('1-5', '9')"],
    ),
    ("tiles", Ranges(((7, 7),)), [7, "7", 7.0, range(7, 8)]),
    ("tiles", Ranges.of([1, 3, 5]), [range(1, 7, 2), range(5, 0, -2), "1-6:2", "1 - 5 : 2"]),
    ("tiles", Ranges(((3, 3), (17, 17), (200, 260))), ["3, 17,200-260"]),
    ("keep_steps", Ranges.of([100, 200, 300]), ["100,200,300", "1e2, 2e2, 3e2", ["100", 200, 300.0]]),
    ("array", "0-99999999999:1", [range(10**11)]),
    ("path", "/a b/it's [é] 50%", ["/a b/it's [é] 50%", " /a b/it's [é] 50%\r\n", Path("/a b/it's [é] 50%/")]),
    ("placeholder", "${BOX}", ["${BOX}"]),
    ("command", '"a b"\nc', ['"a b"\r\nc\r\n']),
    ("s3_root", "s3://b/a b", ["s3://b/a b/", " S3://b/a b//"]),
    ("proof", "size", ["Size", " SIZE "]),
    ("dependency_type", "afterany", ["AfterAny"]),
    ("require_markers", ("a b", "c"), ["a b, c", "a b\r\nc", '["a b", "c"]', "['a b', 'c']", ("./a b", "c/")]),
    ("exclude", ("[ab]*.log",), ["[ab]*.log", ["[ab]*.log"]]),
    ("keep_best", Best(metric="a/b", mode="min", count=3), ["a/b:min:3", "a/b : MIN : 3"]),
    ("keep_best", Best(metric="a", mode="max"), ["{'metric': 'a', 'mode': 'Max'}", {"metric": "a", "mode": "max"}]),
    ("env", {"A": "1", "B": "/b"}, [{"A": 1, "B": Path("/b")}, '{"A": 1, "B": "/b"}', " { 'A': '1', 'B': '/b' }"]),
    ("script_args", ["1", " a "], [(1, " a "), "[1, ' a ']"]),
    ("compute", {"gpus": 8}, ['{"gpus": 8}', "{'gpus': 8}"]),
    ("repository", "https://github.com/a/b.git", ["a/b", "a/b/", "a/b.git"]),
    ("pytest_args", ["-k", "a b"], ["-k 'a b'", "-k\xa0'a b'", "['-k', 'a b']"]),
    ("allowed_paths", ("/a b", "~/c"), ["/a b, ~/c", '["/a b", "~/c"]', ["/a b", "~/c"]]),
]
REFUSED = [
    ("keep_every", "thousands separator; write 1000", ["1,000", "1.000", "1 000", "1'000"]),
    ("keep_every", "keep_every: .*integer", ["1.5", 1.5, "ten", "1k", "nan", [1]]),
    ("keep_last", "write a number", [True]),
    ("keep_last", "greater than or equal to 0", ["-1"]),
    ("delete", "delete: .*boolean", ["maybe", 2, "ja"]),
    ("keep_within", "has no unit", [7, "7", "1.5"]),
    ("keep_within", "could mean two things", ["36:00", "6M"]),
    ("keep_within", "cannot read the duration", ["1,5h", "1 month", "-1h", "1h30", "inf", True]),
    ("output_wait", "could mean two things", ["1:30"]),
    ("hash_on_login", "with a unit", ["500", "1,5G", -1, True]),
    ("max_memory", "cannot read the size", ["lots", "1,5G"]),
    ("max_time", "cannot read the time", ["soon"]),
    ("tiles", "thousands separator", ["1-4,096", "1,000", "1-1,500", "1,500, 2,500", "1.000", "1-4 096"]),
    ("tiles", "cannot read", ["1..5", "1 to 5", "1;2", "1 2", True, {"a": 1}]),
    ("tiles", "backwards", ["5-1", "2-1,500"]),
    ("tiles", "is empty", [",", [], range(0)]),
    ("path", "stands in quotes", ['"/a b"', "'/a'", "\u201c/a\u201d"]),
    ("path", "Windows path", ["C:\\runs", "\\\\server\\runs"]),
    ("path", "no shell will expand", ["$SCRATCH/run", "${HOME}"]),
    ("s3_root", "like s3://bucket/folder", ["bucket/a", "s3:/b", "https://b/a"]),
    ("require_markers", "inside a checkpoint", ["/a", "~/a", "../a"]),
    ("require_markers", "stands in quotes", ["'a', 'b'"]),
    ("options", "time is given twice", ['{"time": 1, "time": 2}']),
    ("options", "straight quotes", ["{\u201ctime\u201d: 1}"]),
    ("options", "as JSON", ['{"time": 1']),
    ("pytest_args", "long dash", ["\u2013v"]),
    ("layout", "did you mean megatron", ["Megatrn"]),
    ("layout", "unknown key 'patern'; did you mean pattern", [{"patern": "a{step}"}]),
]


@pytest.mark.parametrize(("name", "given", "clean"), spread(CLEAN))
def test_each_form_gives_the_clean_value(name, given, clean):
    assert read(name, given) == clean


@pytest.mark.parametrize(("name", "given", "cause"), spread(REFUSED))
def test_what_is_in_doubt_is_refused_with_its_cause(name, given, cause):
    with pytest.raises(InputError, match=cause):
        read(name, given)


@pytest.mark.parametrize("env", ['{"KEY": "hunter2"', {"KEY": ["hunter2"]}, "KEY=hunter2"])
def test_a_refusal_shows_no_secret(env):
    with pytest.raises(InputError, match="env") as refusal:
        read("env", env)
    assert "hunter2" not in str(refusal.value)


def test_a_connection_may_hold_the_ssh_providers_extras_but_no_slip_of_ours():
    theirs = """timeout conn_timeout cmd_timeout compress look_for_keys allow_host_key_change host_proxy_cmd ciphers
        private_key private_key_passphrase disabled_algorithms"""
    assert _Extras.read(**dict.fromkeys(theirs.split(), "1")) == _Extras()
    with pytest.raises(InputError, match="did you mean allowed_paths"):
        _Extras.read(allowed_path="/a")


@pytest.mark.parametrize(
    ("given", "arguments"),
    [
        ({"Time": "1h 30m", "--mem": "1.5 GB"}, "--time=01:30:00 --mem=1536M"),
        ({"t": timedelta(hours=36), "mem_per_cpu": 2048}, "--time=1-12:00:00 --mem-per-cpu=2G"),
        ({"time": "90", "mem": "0", "nice": 0}, "--time=01:30:00 --mem=0 --nice=0"),
        ({"time": "UNLIMITED", "partition": "a, b"}, "--time=UNLIMITED --partition=a,b"),
        ({"partition": ["a", "b"], "exclusive": "user"}, "--partition=a,b --exclusive=user"),
        ({"exclusive": "True", "hold": "no", "contiguous": 1}, "--exclusive --contiguous"),
        ({"requeue": "false", "kill-on-invalid-dep": True}, "--no-requeue --kill-on-invalid-dep=yes"),
        ({"time": "None", "mem": "", "qos": None, "export": "None"}, "--export=None"),
    ],
)
def test_sbatch_options(given, arguments):
    assert options.arguments(options.from_mapping(given)) == arguments.split()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"time": 1.5}, "has no unit; write it like 1.5h"),
        ({"mem": "0.5"}, "has no unit; write it like 0.5G"),
        ({"time": 1, "-t": 2}, "--time twice"),
        ({"partition": True}, "needs a value"),
        ({"output": "$HOME/a.log"}, "expands no variable"),
        ({"output": "logs/"}, "is a folder"),
        ({"--time=5": True}, "not the name of an sbatch option"),
    ],
)
def test_sbatch_options_in_doubt(given, cause):
    with pytest.raises(InputError, match=cause):
        options.from_mapping(given)
