"""Read what the release wrote, which is in ``format1/``, and put a copy of it where a test can go on from it."""

import hashlib
import json
import os
import re
import stat
from pathlib import Path

from pydantic import BaseModel

from ckpt_provider._engine.ranges import Ranges

FROZEN = Path(__file__).with_name("format1")
WORK = "/tmp/ckpt-released/work"
"""Where the files of ``format1/work`` were written. Nothing is there now."""
BUCKET = "ckpt-released"


def listed(name):
    return json.loads((FROZEN / name).read_text())


def newest_ledger(folder):
    return max(folder.glob("ledger.*.json"), key=lambda path: int(path.name.split(".")[1]))


def assert_read_whole(value, written, place="the file"):
    """Each written field has arrived in a declared field of its name or alias, at every depth, with its value."""
    if isinstance(value, BaseModel):
        fields = {field.alias or name: name for name, field in type(value).model_fields.items()}
        for name, inner in written.items():
            assert name in fields, f"{place}: {type(value).__name__} has no field {name}"
            if name != "format":
                assert_read_whole(getattr(value, fields[name]), inner, f"{place}.{name}")
    elif isinstance(value, Ranges):
        assert str(value) == written, place
    elif isinstance(value, dict):
        assert [str(key) for key in value] == list(written), place
        for (key, inner), each in zip(written.items(), value.values(), strict=True):
            assert_read_whole(each, inner, f"{place}[{key}]")
    elif isinstance(value, list | tuple):
        assert len(value) == len(written), place
        for index, (each, inner) in enumerate(zip(value, written, strict=True)):
            assert_read_whole(each, inner, f"{place}[{index}]")
    else:
        assert value == written, place


def digest(*parts):
    """The release's own, so that a change to today's shows."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Relocated:
    """The frozen files in a site's folder, as if the release had written them there."""

    def __init__(self, site):
        self.site, self.work = site, site.work
        self._stats = listed("stats.json")
        self._changes = {WORK: str(self.work)}
        (jobs,) = (FROZEN / "work/run/.ckpt/checkpoints/errands").iterdir()
        named_by_digest = ["plain/tile{tile}.txt", "packed/tile{tile}.txt"]
        named_by_digest += [f"{jobs.relative_to(FROZEN / 'work')}/evals"]
        named_by_digest += [path for path in self._stats if re.search(r"\.ckpt/jobs/[0-9a-f]{12}$", path)]
        for path in named_by_digest:
            old, new = digest(f"{WORK}/{path}"), digest(f"{self.work}/{path}")
            self._changes |= {old: new, old[:8]: new[:8]}  # a token begins with eight characters of it
        self._copy()

    def translate(self, text):
        pattern = "|".join(rf"(?<![0-9.]){old}(?![0-9])" if old.isdigit() else old for old in self._changes)
        return re.sub(pattern, lambda match: self._changes[match[0]], text)

    def _copy(self):
        for name, facts in self._stats.items():
            path = self.work / self.translate(name)
            if stat.S_ISDIR(int(facts.split()[0], 8)):
                path.mkdir(parents=True, exist_ok=True)
            else:
                data = (FROZEN / "work" / name).read_bytes()
                path.write_bytes(os.fsencode(self.translate(os.fsdecode(data))))
        for name, facts in self._stats.items():
            path, (mode, modified) = self.work / self.translate(name), facts.split()
            path.chmod(stat.S_IMODE(int(mode, 8)))
            os.utime(path, ns=(int(modified), int(modified)))

    def requeue(self, pattern):
        """
        Put the live job of a ledger in this site's queue, with the batch script that the release gave sbatch.

        Its tasks that were running start again. Returns its new id, which replaces the old one in its files.
        """
        (folder,) = self.work.glob(pattern)
        ledger = json.loads(newest_ledger(folder).read_text())
        (job,) = ledger.get("batches") or [ledger["job"]]
        submission, tasks = Path(job["folder"]), []
        for task in Ranges.parse(job["open"]):
            record = submission / f"{task}.rec"
            if not (record.exists() and "\nend " in record.read_text()):
                record.unlink(missing_ok=True)
                tasks.append(task)
        options = ["--parsable", "--hold", f"--chdir={self.work}", f"--job-name={job['name']}"]
        if job["is_array"]:
            options += [f"--array={Ranges.of(tasks)}%{job['throttle']}", f"--output={submission}/%a.log"]
        job_id = self.site.slurm.run("sbatch", *options, str(submission / "batch.sh")).strip()
        self._changes[job["job_id"]] = job_id
        for path in (*folder.glob("ledger.*.json"), submission / "owner", *folder.parent.glob("by-*/*")):
            text = self.translate(path.read_text())
            path.unlink()
            path.with_name(self.translate(path.name)).write_text(text)
        self.site.slurm.run("scontrol", "release", job_id)
        return job_id

    def trigger(self, label):
        """The class path and arguments that Airflow's database would hold."""
        return json.loads(self.translate(json.dumps(listed("triggers.json")[label])))
