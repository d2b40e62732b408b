"""Copy files to and from S3 with the site's own tool and credentials. Only a proof says whether that worked."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.fields import TransferFields
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher, LoginScript
from ckpt_provider._engine.checkpoints.jobs.env import spec_with
from ckpt_provider._engine.checkpoints.jobs.kinds import CheckpointJob
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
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
        return ScriptRequest.read(options=self.options, env=self.env)


@dataclass(frozen=True)
class TransferTool:
    tool: str
    on_login: bool
    endpoint: str | None
    request: TransferRequest

    @classmethod
    async def find(cls, reach: Clients, request: TransferRequest) -> Self:
        request.job()
        tools = ("rclone",) if request.rclone_remote and request.tool == "auto" else _TOOLS
        tools = tools if request.tool == "auto" else (request.tool,)
        sbatch, *found = await reach.cluster.call(*(op(api.which, program=name) for name in ("sbatch", *tools)))
        if not any(found):
            raise SetupError(
                f"{' or '.join(tools)} must be on the PATH of the login to {reach.cluster.where}; "
                f"load it in {extra('setup')}"
            )
        on_login = request.run_on == "login" or (request.run_on == "auto" and not sbatch)
        endpoint = request.endpoint_url or await reach.buckets(request.aws_conn_id).endpoint()
        return cls(next(tool for tool, path in zip(tools, found, strict=True) if path), on_login, endpoint, request)

    async def prepare(
        self,
        folder: RunFolder,
        dispatcher: JobDispatcher,
        number: int,
        job: CheckpointJob,
        source: str,
        target: str,
        names: Sequence[str],
    ) -> ArrayScript | LoginScript:
        """
        The errand that copies ``names`` from one folder to another, of which one is an ``s3://`` URI.

        An upload may wait in the queue for long, so the tool itself passes over each object that is there by then.
        """
        listed, log, output = (dispatcher.transfer_file(number, suffix) for suffix in ("list", "log", "none"))
        tag = f"{METADATA_KEY}={folder.catalog.id}" if target.startswith("s3://") else None
        listing, script = self._command(source, target, names, listed, tag)
        await folder.host.one(api.write, path=listed, text=listing)
        request = self.request.job().model_copy(update={"workdir": folder.root})
        if job.on_login:
            exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in request.env.items())
            return LoginScript(f"{exports}{script}\n")
        launch = await spec_with(folder.host, request, script, {}, f"ckpt-{job.kind}", log)
        return ArrayScript.of(launch, output)

    def _command(
        self, source: str, target: str, names: Sequence[str], listing: str, tag: str | None
    ) -> tuple[str, str]:
        """:param tag: For an upload, the metadata that each object gets."""
        pairs = [(f"{source}/{name}", f"{target}/{name}") for name in names]
        endpoint = ["--endpoint-url", self.endpoint] if self.endpoint else []
        if self.tool == "s5cmd":
            # --raw, or it takes * and ? in a name for wildcards. --log, or its successes bury an error.
            flags = ["--raw", *(["--no-clobber", "--metadata", tag] if tag else [])]
            lines = "".join(f"cp {shlex.join([*flags, *pair])}\n" for pair in pairs)
            return lines, shlex.join(["s5cmd", *endpoint, "--log", "error", "--numworkers", "16", "run", listing])
        if self.tool == "aws":
            aws = shlex.join(["aws", *endpoint])
            copy = f"{aws} s3 cp --only-show-errors"
            if tag:
                guarded = _AWS_UNLESS_THERE.format(aws=aws, copy=f"{copy} --metadata {shlex.quote(tag)}")
                copy = shlex.join(["bash", "-c", guarded, "upload"])
            return "".join(f"{a}\0{b}\0" for a, b in pairs), f"xargs -0 -n 2 -P 4 {copy} <{shlex.quote(listing)}"
        remote, settings = f"{(self.request.rclone_remote or '').rstrip(':')}:", []
        if not self.request.rclone_remote:
            remote, settings = ":s3:", ["--s3-env-auth", "--s3-provider", "Other" if self.endpoint else "AWS"]
            settings += ["--s3-endpoint", self.endpoint] if self.endpoint else []
        places = [
            remote + each.removeprefix("s3://") if each.startswith("s3://") else each for each in (source, target)
        ]
        flags = ["--files-from-raw", listing, "--copy-links", "--s3-no-check-bucket", *settings]
        if tag:
            flags += ["--ignore-existing", "--no-traverse", "--header-upload", f"X-Amz-Meta-{tag.replace('=', ': ')}"]
        else:
            flags.append("--no-check-dest")
        return "".join(f"{name}\n" for name in names), shlex.join(["rclone", "copy", *flags, *places])
