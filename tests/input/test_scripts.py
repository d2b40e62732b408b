"""A Slurm script, as editors save it and as it is pasted from a cluster's manual."""

import os

import pytest

from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import InputError

TEXT = """\
#!/bin/bash -l
#SBATCH --job-name="été 1"
#SBATCH --mem=100M
#SBATCH -t 5
echo été > made
"""
MEANT = (("/bin/bash", "-l"), {"job-name": "été 1", "mem": "100M", "time": "5"}, "echo été > made")


def read(data):
    script = Script.parse(os.fsdecode(data), "a.sh")
    assert "\r" not in script.text
    return script.interpreter, script.options, script.text.strip().rpartition("\n")[2]


def test_every_editor_gives_the_same_script(saved):
    assert read(saved(TEXT)) == MEANT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#!", "#! "),
        ("#SBATCH ", "#SBATCH\t"),
        ("#SBATCH ", "#SBATCH\xa0"),
        ("--", "\u2013"),
        ("--", "\u2014"),
        ("-t", "\u2013t"),
        ('"été 1"', "\u201cété 1\u201d"),
        ("=", " "),
        ("=100M", " = 100M"),
        ("=100M", "= 100M"),
        ("100M", "100M  # it's enough"),
        ("-t 5", "-t5\n\n  # a note\n##SBATCH -t 6\n# SBATCH -t 7"),
    ],
)
def test_every_spelling_gives_the_same_script(old, new):
    assert old in TEXT
    assert read(TEXT.replace(old, new).encode()) == MEANT


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("#SBATCH -t", "  #SBATCH -t", "sbatch would skip '  #SBATCH -t 5'"),
        ("#SBATCH -t", "#sbatch -t", "sbatch would skip"),
        ("#!/bin/bash -l\n", "", "names its interpreter"),
        ('1"', "1", "unclosed quote"),
        ("-t 5", "-o $HOME/log", "expands no variable"),
        ("-t 5", "-o logs/", "is a folder"),
        ("echo", "\0", "not a text file"),
    ],
)
def test_what_sbatch_would_get_wrong_is_refused(old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(TEXT.replace(old, new).encode())


def test_a_command_may_be_indented_like_the_code_around_it():
    script = Script.of_command("#SBATCH -t 5\n    #SBATCH -p a\n    cat <<E\n    #SBATCH -p b\nE")
    assert script.options == {"time": "5", "partition": "a"}
    assert script.header == "#SBATCH -t 5\n#SBATCH -p a"
    assert "\n    #SBATCH -p b\n" in script.text


@pytest.mark.parametrize(
    ("data", "written"),
    [
        (f"\n{TEXT}".replace("--", "\u2013").replace("=100", " = 100").replace("\n", "\r\n").encode("utf-16"), "utf-8"),
        (TEXT.replace("\n", "\r\n").encode("cp1252"), "cp1252"),
    ],
    ids=["powershell", "windows-1252"],
)
def test_slurm_runs_it(site, data, written):
    (site.work / "a.sh").write_bytes(data.replace(b" -l", b""))
    site.job(script_path="a.sh").finish()
    assert (site.work / "made").read_text(written) == "été\n"


def test_a_utf_16_script_that_was_cut_off_is_refused():
    with pytest.raises(InputError, match="is damaged"):
        read(TEXT.encode("utf-16")[:-1])
