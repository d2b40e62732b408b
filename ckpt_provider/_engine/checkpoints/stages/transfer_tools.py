"""Write the scripts that copy files to and from S3, with the cluster's own tool and credentials."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.fields import TransferFields
from ckpt_provider._engine.checkpoints.jobs.dispatcher import LoginScript, Script
from ckpt_provider._engine.checkpoints.jobs.env import spec_with
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.config.spelling import extra
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider._engine.storage.ownership import METADATA_KEY
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import SetupError

_TOOLS = ("s5cmd", "rclone", "aws")
# Only the newest versions of the AWS CLI have --no-overwrite. Any answer but "not found" means not to write.
_AWS_UNLESS_THERE = """\
place=${{2#s3://}}
said=$({aws} s3api head-object --bucket "${{place%%/*}}" --key="${{place#*/}}" 2>&1) && exit
[[ $said == *"(404)"* ]] || {{ echo "$said" >&2; exit 1; }}
exec {copy} "$1" "$2"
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


@dataclass(frozen=True)
class TransferTool:
    tool: str
    on_login: bool
    endpoint: str | None
    request: TransferRequest

    @classmethod
    async def find(cls, clients: Clients, request: TransferRequest) -> Self:
        request.job()  # raises for bad options before any job is stored
        tools = ("rclone",) if request.rclone_remote and request.tool == "auto" else _TOOLS
        tools = tools if request.tool == "auto" else (request.tool,)
        sbatch, *found = await clients.cluster.call(*(op(api.which, program=name) for name in ("sbatch", *tools)))
        if not any(found):
            raise SetupError(
                f"{' or '.join(tools)} must be on the PATH of the login to {clients.cluster.where}; "
                f"load it in {extra('setup')}"
            )
        on_login = request.run_on == "login" or (request.run_on == "auto" and not sbatch)
        endpoint = request.endpoint_url or await clients.s3(request.aws_conn_id).endpoint()
        return cls(next(tool for tool, path in zip(tools, found, strict=True) if path), on_login, endpoint, request)

    async def prepare(
        self, folder: ManagedFolder, number: int, source: str, target: str, names: Sequence[str]
    ) -> Script:
        """
        The script of the job that copies ``names`` from one folder to another, of which one is an ``s3://`` URI.

        An upload may wait in the queue for long, so the tool itself skips each object that is there by then.
        """
        job, list_path = folder.catalog.jobs[number], folder.transfer_file(number, "list")
        tag = f"{METADATA_KEY}={folder.catalog.id}" if target.startswith("s3://") else None
        build = {"s5cmd": self._s5cmd, "aws": self._aws, "rclone": self._rclone}[self.tool]
        listing, command = build(_Copy(source, target, names, list_path, tag))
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
        aws = shlex.join(["aws", *self._endpoint_option()])
        command = f"{aws} s3 cp --only-show-errors"
        if copy.tag:
            guarded = _AWS_UNLESS_THERE.format(aws=aws, copy=f"{command} --metadata {shlex.quote(copy.tag)}")
            command = shlex.join(["bash", "-c", guarded, "upload"])
        listing = "".join(f"{source}\0{target}\0" for source, target in copy.pairs())
        return listing, f"xargs -0 -n 2 -P 4 {command} <{shlex.quote(copy.list_path)}"

    def _rclone(self, copy: _Copy) -> tuple[str, str]:
        flags = ["--files-from-raw", copy.list_path, "--copy-links", "--s3-no-check-bucket"]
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
        return "".join(f"{name}\n" for name in copy.names), shlex.join(["rclone", "copy", *flags, *places])

    def _endpoint_option(self) -> list[str]:
        return ["--endpoint-url", self.endpoint] if self.endpoint else []
