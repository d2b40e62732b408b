"""Write the scripts that copy files to and from an archive. For S3 they use the cluster's tool and credentials."""

import glob
import math
import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.fields import TransferFields
from ckpt_provider._engine.checkpoints.jobs.dispatcher import LoginScript, Script
from ckpt_provider._engine.checkpoints.jobs.env import spec_with
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.stages import folder_copies
from ckpt_provider._engine.config.spelling import extra
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider._engine.storage.archive import is_s3
from ckpt_provider._engine.storage.ownership import METADATA_KEY
from ckpt_provider._engine.storage.request import ProofRequest, split
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import SetupError

_TOOLS = ("s5cmd", "rclone", "aws")
_AWS_PROCESSES = 4
_AWS_FILES_PER_PROCESS = 250
# The AWS CLI takes no list of files, and only its newest versions have --no-overwrite. So we list what S3 has, and
# upload a folder of links to the other files. The arguments are the files' names.
_AWS_UPLOAD = r"""set -e
present=$({listing})
links=$(mktemp -d)
trap 'rm -rf "$links"' EXIT
for name; do
    [[ $'\n'$present$'\n' == *$'\n'{prefix}"$name"$'\n'* ]] && continue
    link=$links/$name
    mkdir -p "${{link%/*}}"
    ln -s {source}/"$name" "$link"
done
{copy} --recursive --follow-symlinks "$links" {target}/
"""


class TransferRequest(TransferFields, ProofRequest):
    def job(self) -> ScriptRequest:
        """The copying job, but for its command and its folder."""
        return ScriptRequest.read(command="true", options=self.options, env=self.env)


@dataclass(frozen=True)
class _Copy:
    source: str
    target: str
    names: Sequence[str]
    list_path: str
    tag: str | None
    """For an upload, the metadata that each object gets."""

    def pairs(self) -> list[tuple[str, str]]:
        return [(f"{self.source}/{name}", f"{self.target}/{name}") for name in self.names]

    def from_common_folder(self) -> Self:
        """The same copy, between the deepest folders that hold all of its files."""
        if not (folder := posixpath.commonpath([posixpath.dirname(name) for name in self.names])):
            return self
        names = [name.removeprefix(f"{folder}/") for name in self.names]
        return replace(self, source=f"{self.source}/{folder}", target=f"{self.target}/{folder}", names=names)


@dataclass(frozen=True)
class TransferTool:
    root: str
    """The root of the archive, or for a download any location in it."""
    on_login: bool
    request: TransferRequest
    tool: str = ""
    """This and ``endpoint`` are for S3."""
    endpoint: str | None = None

    @classmethod
    async def find(cls, clients: Clients, request: TransferRequest, root: str) -> Self:
        request.job()  # raises for bad options before any job is stored
        tools = ("rclone",) if request.rclone_remote and request.tool == "auto" else _TOOLS
        tools = tools if request.tool == "auto" else (request.tool,)
        sbatch, *found = await clients.cluster.call(*(op(api.which, program=name) for name in ("sbatch", *tools)))
        on_login = request.run_on == "login" or (request.run_on == "auto" and not sbatch)
        if not is_s3(root):
            return cls(root, on_login, request)
        if not any(found):
            raise SetupError(
                f"{' or '.join(tools)} must be on the PATH of the login to {clients.cluster.where}; "
                f"load it in {extra('setup')}"
            )
        endpoint = request.endpoint_url or await clients.s3(request.aws_conn_id).endpoint()
        tool = next(tool for tool, path in zip(tools, found, strict=True) if path)
        return cls(root, on_login, request, tool, endpoint)

    async def prepare(
        self, folder: ManagedFolder, number: int, source: str, target: str, names: Sequence[str]
    ) -> Script:
        """
        The script of the job that copies ``names`` from one folder to another, of which one is in the archive.

        An upload may wait in the queue for long, so the tool itself skips each object that is there by then.
        """
        job, list_path = folder.catalog.jobs[number], folder.transfer_file(number, "list")
        if is_s3(self.root):
            tag = f"{METADATA_KEY}={folder.catalog.id}" if is_s3(target) else None
            build = {"s5cmd": self._s5cmd, "aws": self._aws, "rclone": self._rclone}[self.tool]
            listing, command = build(_Copy(source, target, names, list_path, tag))
        else:
            listing, command = await folder_copies.prepare(folder, number, self.root, source, target, names)
        await folder.host.one(api.write, path=list_path, text=listing)
        request = self.request.job().model_copy(update={"command": command, "workdir": folder.root})
        if job.on_login:
            exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in request.env.items())
            return LoginScript(f"{exports}{command}\n")
        log = folder.transfer_file(number, "log")
        return ArrayScript.of(await spec_with(folder.host, request, {}, f"ckpt-{job.kind}", log))

    # Each of these returns the text of the file at ``list_path``, and the command that reads it.

    def _s5cmd(self, copy: _Copy) -> tuple[str, str]:
        # Without --raw it takes * and ? in a name for wildcards. Without --log its successes bury an error.
        flags = ["--raw", *(["--no-clobber", "--metadata", copy.tag] if copy.tag else [])]
        command = ["s5cmd", *self._endpoint_option(), "--log", "error", "--numworkers", "16", "run", copy.list_path]
        return "".join(f"cp {shlex.join([*flags, *pair])}\n" for pair in copy.pairs()), shlex.join(command)

    def _aws(self, copy: _Copy) -> tuple[str, str]:
        """The CLI takes about a second to start, so each of a few processes gets many files."""
        aws, copy = ["aws", *self._endpoint_option()], copy.from_common_folder()
        command = [*aws, "s3", "cp", "--only-show-errors"]
        share = min(math.ceil(len(copy.names) / _AWS_PROCESSES), _AWS_FILES_PER_PROCESS)
        if copy.tag:
            bucket, prefix = split(f"{copy.target}/")
            listing = [*aws, "s3api", "list-objects-v2", "--bucket", bucket, f"--prefix={prefix}"]
            listing += ["--query", "Contents[].[Key]", "--output", "text"]
            listing += [] if any("/" in name for name in copy.names) else ["--delimiter", "/"]
            script = _AWS_UPLOAD.format(
                listing=shlex.join(listing),
                copy=shlex.join([*command, "--metadata", copy.tag]),
                prefix=shlex.quote(prefix),
                source=shlex.quote(copy.source),
                target=shlex.quote(copy.target),
            )
            command, words = ["bash", "-c", script, "upload"], list(copy.names)
        elif "[" in copy.source:  # the CLI puts the source before each filter, and takes the whole for a glob
            share, words = 2, [path for pair in copy.pairs() for path in pair]
        else:
            command += ["--recursive", "--force-glacier-transfer", f"{copy.source}/", copy.target, "--exclude", "*"]
            words = [f"--include={glob.escape(name)}" for name in copy.names]
        xargs = ["xargs", "-0", "-n", str(share), "-P", str(_AWS_PROCESSES), *command]
        return "".join(f"{word}\0" for word in words), f"{shlex.join(xargs)} <{shlex.quote(copy.list_path)}"

    def _rclone(self, copy: _Copy) -> tuple[str, str]:
        flags = ["--files-from-raw", copy.list_path, "--copy-links", "--s3-no-check-bucket"]
        # rclone takes each ETag for an MD5, which it is not with KMS or in a directory bucket. We verify the copy
        # ourselves. Its check of uploads in parts is turned off by a variable, since an old rclone refuses the flag.
        flags.append("--ignore-checksum")
        if not self.request.rclone_remote:
            flags += ["--s3-env-auth", "--s3-provider", "Other" if self.endpoint else "AWS"]
            flags += ["--s3-endpoint", self.endpoint] if self.endpoint else []
        if copy.tag:
            header = f"X-Amz-Meta-{copy.tag.replace('=', ': ')}"
            flags += ["--ignore-existing", "--no-traverse", "--header-upload", header]
        else:
            flags.append("--no-check-dest")
        remote = (self.request.rclone_remote or ":s3").rstrip(":")
        places = [
            f"{remote}:{p.removeprefix('s3://')}" if p.startswith("s3://") else p for p in (copy.source, copy.target)
        ]
        command = ["env", "RCLONE_S3_USE_MULTIPART_ETAG=false", "rclone", "copy", *flags, *places]
        return "".join(f"{name}\n" for name in copy.names), shlex.join(command)

    def _endpoint_option(self) -> list[str]:
        return ["--endpoint-url", self.endpoint] if self.endpoint else []
