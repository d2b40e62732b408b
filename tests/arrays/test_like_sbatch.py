"""Kinds of script that people write, under plain ``sbatch --array`` and under us: the same outputs, or a refusal."""

import textwrap

import pytest

from ckpt_provider._sandbox.daemons import run, wait_until
from ckpt_provider.errors import InputError

OUT = "out/$SLURM_ARRAY_TASK_ID.txt"
INPUTS = {
    "rows.txt": "zero\none\ntwo\nthree\nfour\nfive\n",
    "table.tsv": "".join(f"{n}\tsample{n}\t{n / 10}\n" for n in range(6)),
    "settings.sh": "ANSWER=42\n",
    "child.sh": f"echo child $SLURM_ARRAY_TASK_ID > {OUT}\n",
    **{f"in/{n}.dat": f"input {n}\n" for n in range(6)},
}
SAME = {
    "a row by sed": f'sed -n "${{SLURM_ARRAY_TASK_ID}}p" rows.txt > {OUT}',
    "a row by awk": f"awk -v id=$SLURM_ARRAY_TASK_ID '$1 == id {{print $2, $3}}' table.tsv > {OUT}",
    "a file of a listing": f'files=(in/*.dat); cat "${{files[$SLURM_ARRAY_TASK_ID]}}" > {OUT}',
    "a cell of a grid": f"echo $((SLURM_ARRAY_TASK_ID / 2)) $((SLURM_ARRAY_TASK_ID % 2)) > {OUT}",
    "a share of the work": f"echo $SLURM_ARRAY_TASK_{{ID,COUNT,MIN,MAX,STEP}} > {OUT}",
    "strict mode": f"set -euo pipefail; IFS=,; scontrol show job $SLURM_JOB_ID >/dev/null; echo ok > {OUT}",
    "posix sh": f"#!/bin/sh\necho $SLURM_ARRAY_TASK_ID > {OUT}",
    "a login shell": f"#!/bin/bash -l\necho $SLURM_ARRAY_TASK_ID > {OUT}",
    "python": "#!/usr/bin/env python3\nimport os\nn = os.environ['SLURM_ARRAY_TASK_ID']\n"
    "open(f'out/{n}.txt', 'w').write(n)",
    "perl": '#!/usr/bin/perl\n$n = $ENV{SLURM_ARRAY_TASK_ID}; open(F, ">out/$n.txt"); print F $n * 3;',
    "a child script": "bash child.sh",
    "a step": "srun bash child.sh",
    "a step that exports nothing": "#SBATCH --export=NONE\nexport SLURM_CONF=@CONF@\nsrun /bin/sh child.sh",
    "two ranks": f"#SBATCH -n 2\nsrun sh -c 'echo $SLURM_PROCID $SLURM_ARRAY_TASK_ID' | sort > {OUT}",
    "itself as a step": f'[ "$1" ] && {{ echo $1 > {OUT}; exit; }}\nsrun "$0" worker',
    "the log as the output": "#SBATCH -o out/%a.txt\necho result $SLURM_ARRAY_TASK_ID",
    "an input for each task": f"#SBATCH --input=in/%a.dat\ncat > {OUT}",
    "another folder": f"#SBATCH --chdir=in\ncat $SLURM_ARRAY_TASK_ID.dat > $SLURM_SUBMIT_DIR/{OUT}",
    "its own name": f"#SBATCH -J physics\necho $SLURM_JOB_NAME > {OUT}",
    "a name that holds BOX": f"BOX_SIZE=3; echo configs/BBOX_head.yaml $BOX_SIZE > {OUT}",
    "its own folder by scontrol": "me=$(scontrol show job $SLURM_JOB_ID | awk -F= '/Command=/{print $2; exit}')\n"
    f'. "$(dirname "$me")/settings.sh"; echo $ANSWER > {OUT}',
    "its own folder by squeue": "me=$(squeue -h -j ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %o)\n"
    f'. "${{me%/*}}/settings.sh"; echo $ANSWER > {OUT}',
    "its own log by scontrol": "#SBATCH -o log%a\n"
    f"scontrol show job ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID | sed -n 's,.*StdOut=.*/,,p' > {OUT}",
    "renaming itself": "scontrol update JobId=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID JobName=mine\n"
    f"echo renamed > {OUT}",
    "submitting itself when run by hand": f'[ -z "$SLURM_JOB_ID" ] && exec sbatch "$0"\necho inside > {OUT}',
    "its own folder by scontrol with flags": "me=$(scontrol show -d job $SLURM_JOB_ID | grep -m1 -oP 'Command=\\K.*')\n"
    f'. "${{me%/*}}/settings.sh"; echo $ANSWER > {OUT}',
    "its own folder after setting PATH": "PATH=/usr/bin:/bin\n"
    "me=$(squeue -h -j ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %o)\n"
    f'. "${{me%/*}}/settings.sh"; echo $ANSWER > {OUT}',
    "a copy of itself from Slurm": f"scontrol write batch_script $SLURM_JOB_ID {OUT}",
    "its own text from Slurm": f"scontrol write batch_script $SLURM_JOB_ID - | grep . > {OUT}",
    "finding itself by name": "#SBATCH -J physics\n"
    f'squeue -h --name="$SLURM_JOB_NAME" -o %A,%j | grep ^$SLURM_JOB_ID,physics$ | cut -d, -f2 | uniq > {OUT}',
    "one log that all tasks add to": f"#SBATCH -o all.log --open-mode=append\necho result; sort -u all.log > {OUT}",
    "asking whether Slurm is there": f'[ -x "$(command -v sbatch)" ] && echo yes > {OUT}',
    "a padded log": f"#SBATCH -J sim -o %x-%3a.log\necho hi; cat sim-00$SLURM_ARRAY_TASK_ID.log > {OUT}",
    "a signal to itself": f"trap 'echo caught > {OUT}' USR1; kill -USR1 $$",
    "waiting for its children": f"sleep 0.1 & sleep 0.2 & wait; echo waited > {OUT}",
    "cleaning up on exit": f"t=$(mktemp -d); trap 'mv $t/r {OUT}; rmdir $t' EXIT; (echo late > $t/r) & wait",
}
REFUSED = {
    "resubmitting itself": ('mkdir again-$SLURM_ARRAY_TASK_ID && sbatch "$0"', "line 3 .* submits the script again"),
    "resubmitting in a trap": ("trap 'sbatch job.sh; exit' USR1", "line 3 .* write `scontrol requeue"),
    "requeueing by a path": ("/usr/bin/scontrol requeue $SLURM_JOB_ID", "line 3 .* Write plain `scontrol`"),
}


def lay_out(site, folder, body):
    shebang, _, rest = (body if body.startswith("#!") else f"#!/bin/bash\n{body}").partition("\n")
    script = f"{shebang}\n#SBATCH --array=1-5:2%2\n{rest}\n".replace("@CONF@", str(site.slurm.conf))
    for name, text in (INPUTS | {"job.sh": script}).items():
        site.write(f"{folder}/{name}", textwrap.dedent(text))
    (site.work / folder / "out").mkdir()
    return site.work / folder


def outputs(folder):
    return {path.name: path.read_text() for path in folder.glob("out/*.txt")}


def campaign(site, folder, **arguments):
    usual = {"workdir": folder, "script_path": "job.sh", "tile_output": "out/{tile}.txt", "max_attempts": 1}
    return site.campaign(str(folder), **usual | arguments)


@pytest.mark.parametrize("kind", SAME)
def test_the_outputs_are_those_of_plain_sbatch(site, kind):
    plain, alone, packed, backfilled = (lay_out(site, name, SAME[kind]) for name in ("plain", "a", "b", "c"))
    run(["env", "-C", plain, "sbatch", "job.sh"], {"SLURM_CONF": str(site.slurm.conf), "PATH": "/usr/bin:/bin"})
    (backfilled / "out/1.txt").write_text("old")
    runs = [campaign(site, alone), campaign(site, packed, tiles_per_job=2), campaign(site, backfilled)]
    for each in runs:
        each.step()
    assert [each.finish()["unfinished_tiles"] for each in runs] == [""] * 3
    wait_until(lambda: not site.queue(), "the plain array to end")
    expected = outputs(plain)
    assert sorted(name for name, text in expected.items() if text) == ["1.txt", "3.txt", "5.txt"]
    assert (outputs(alone), outputs(packed), outputs(backfilled)) == (expected, expected, expected | {"1.txt": "old"})


@pytest.mark.parametrize("kind", REFUSED)
def test_what_would_differ_is_refused_before_submission(site, kind):
    body, message = REFUSED[kind]
    with pytest.raises(InputError, match=message):
        campaign(site, lay_out(site, "ours", body)).step()
    assert not site.calls("sbatch")
