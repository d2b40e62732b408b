"""What to hand to sbatch: the user's script and options, checked against the cluster, inside our wrapper."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import PrivateAttr, field_validator, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.slurm import exit_status, local_script, options, parent_job, script_checks
from ckpt_provider._engine.slurm.bash import assignments, bash_array, shell_source
from ckpt_provider._engine.slurm.container import Container, split_mount
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.slurm.script import MAX_BYTES, Script
from ckpt_provider._engine.transport.host import Host, op

_SHIMMED = ("sacct", "sbatch", "scancel", "scontrol", "squeue")
_SEEN_IN_A_CONTAINER = (
    'SLURM_SUBMIT_DIR PWD CKPT_SHIMS CKPT_ROOT CKPT_LOAD "${!CKPT_RESULTS@}" ITEM_PATH ITEM_PREVIOUS_OUTPUT'
)


class ScriptRequest(ScriptFields, Arguments):
    """The arguments that jobs and campaigns share."""

    _local_folder: str = PrivateAttr(default_factory=lambda: local_script.FOLDER.get(""))

    @model_validator(mode="after")
    def _check_script(self) -> Self:
        if sum(map(bool, (self.script_path, self.local_script, self.command))) != 1:
            names = map(argument, ("script_path", "local_script", "command"))
            raise ValueError("give exactly one of {}, {} and {}".format(*names))
        return self

    @field_validator("env")
    @classmethod
    def _check_env(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not the name of a variable")
            if "\0" in value:
                raise ValueError(f"the value of {name} holds a NUL")
        return env

    @field_validator("image")
    @classmethod
    def _check_image(cls, image: str) -> str:
        if image.startswith("-") or not image.isprintable():
            raise ValueError(f"{image!r} must not begin with - or hold a control character")
        return image

    @field_validator("mounts")
    @classmethod
    def _check_mounts(cls, mounts: tuple[str, ...]) -> tuple[str, ...]:
        for mount in mounts:
            split_mount(mount)
        return mounts

    @property
    def launcher(self) -> list[str]:
        """What goes before the script's interpreter."""
        if not self.image:
            return []
        return Container(self.image, self.container, self.mounts).launcher(
            _SEEN_IN_A_CONTAINER, "${CKPT_EXPORTED//,/ }"
        )

    @property
    def file_name(self) -> str:
        """The name of the script's file, which sbatch would give to the job. Empty for a command."""
        return posixpath.basename(self.script_path or self.local_script or "")

    @property
    def local_path(self) -> str | None:
        return self.local_script and local_script.locate(self.local_script, self._local_folder)

    @property
    def may_resubmit_itself(self) -> bool:
        """Only a job that nobody waits for may, because we would not follow its successor."""
        return False


@dataclass(frozen=True)
class JobSpec:
    script: Script
    given: Options
    """What goes on sbatch's command line."""
    effective: Options
    """The options that Slurm will use, from the command line, the script and the environment together."""
    overruled: list[str]
    """Variables to unset: those of a job around us, and SBATCH_ ones that would beat the script's own lines."""
    workdir: str
    request: ScriptRequest
    path: str | None = None
    """Where the script is, as sbatch would give it. None if it is not on the cluster."""

    @classmethod
    async def prepare(cls, host: Host, request: ScriptRequest) -> Self:
        given = options.from_mapping(request.options)
        workdir = await host.resolve("workdir", request.workdir, "folder") if request.workdir else None
        variables, sbatch = await host.call(
            op(api.environment, patterns=["SBATCH_*", *parent_job.PATTERNS]), op(api.which, program="sbatch")
        )
        if not sbatch:
            raise exit_status.not_on_path("sbatch", host.where)
        workdir = workdir or await host.resolve("workdir", "~", None)
        if path := request.script_path:
            real = await host.resolve("the script", path, "file", workdir)
            text = await host.one(api.read, path=real, limit=MAX_BYTES)
            script = Script.parse(text or "", real)
            path = real if path.startswith("~") or ".." in path else posixpath.normpath(posixpath.join(workdir, path))
        elif request.local_path:
            script = local_script.read(request.local_path)
        else:
            script = Script.of_command(request.command or "")
        of_the_parent = parent_job.variables(variables)
        defaults = options.from_environment({n: value for n, value in variables.items() if n not in of_the_parent})
        inherited: Options = {name: value for name, value in defaults.values() if name != "array"}
        effective = options.overlaid(inherited, script.options, given)
        overruled = [variable for variable, (name, value) in defaults.items() if effective.get(name) != value]
        expanded = await _expand_homes(host, effective)
        given, effective = given | expanded, effective | expanded
        if effective.get("clusters"):
            given["clusters"] = effective["clusters"]
        spec = cls(script, given, effective, [*overruled, *of_the_parent], workdir, request, path)
        if not request.may_resubmit_itself:
            namesake = posixpath.join(spec.cwd, request.file_name) if request.local_script else None
            script_checks.refuse_resubmission(script, path or namesake, spec.cwd)
        script_checks.refuse_commands_by_path(script, is_array=False)
        if request.image:
            script_checks.refuse_slurm_commands(script)
        return spec

    def option(self, name: str) -> str:
        """The value that Slurm will use for an option. Empty if there is none."""
        return self.effective.get(name) or ""

    @property
    def cwd(self) -> str:
        """Where the job runs: as when a person calls sbatch in ``workdir``, ``--chdir`` has the last word."""
        return posixpath.join(self.workdir, self.option("chdir")).rstrip("/") or "/"

    async def prepare_folders(self, host: Host, placeholder: str | None = None) -> None:
        """Check where the job runs and logs, and make the logs' folder: without it Slurm fails the job in silence."""
        varies = bool(placeholder and placeholder in self.option("chdir"))
        await host.resolve("--chdir", self.cwd, None if varies else "folder")
        for name in ("output", "error"):
            if (pattern := self.effective.get(name)) and pattern != "/dev/null":
                await host.resolve(f"--{name}", posixpath.join(self.cwd, pattern), None)
                fixed = posixpath.dirname(pattern.partition("%")[0].partition(placeholder or "%")[0])
                if fixed and not varies:
                    await host.one(api.make_folder, path=posixpath.join(self.cwd, fixed))

    def batch_script(self, folder: str, main: str, variables: Mapping[str, str] | None = None) -> str:
        """The user's own header, for sbatch to read; then our wrapper, and ``main`` to end it."""
        settings = {
            "folder": shlex.quote(folder),
            "script_bytes": str(len(self.script.text.encode(errors="surrogateescape"))),
            "launcher": bash_array(self.request.launcher),
            "interpreter": bash_array(self.script.interpreter),
            "arguments": bash_array(self.request.script_args),
            "env": bash_array(f"{name}={value}" for name, value in self.request.env.items()),
            **(variables or {}),
        }
        return f"#!/bin/bash\n{self.script.header}\n{assignments(settings)}{shell_source('slurm/wrapper.sh')}{main}"

    @property
    def shimmed(self) -> list[str]:
        """The commands that the job reaches through :meth:`shim`. srun needs it only if it is given ``--export``."""
        exports = any("--export" in line for _, line in self.script.code_lines())
        return [*_SHIMMED, *(["srun"] if exports else [])]

    def shim(self, folder: str) -> str:
        refusal = f"ckpt: the script was not submitted again, since {script_checks.RESUBMIT_ADVICE}"
        settings = {
            "folder": folder,
            "source": self.path or f"{folder}/script",
            "resubmit_error": "" if self.request.may_resubmit_itself else refusal,
        }
        quoted = {name: shlex.quote(value) for name, value in settings.items()}
        # -p skips BASH_ENV. With the braces, a file that was cut short is an error, and not half a program.
        return f"#!/bin/bash -p\n{{\n{assignments(quoted)}{shell_source('slurm/shim.sh')}}}\n"


async def _expand_homes(host: Host, effective: Options) -> Options:
    """The paths that begin with ``~``, written out. Slurm would look for a folder of that name."""
    written: Options = {}
    for name in options.PATHS:
        first, slash, rest = (effective.get(name) or "").partition("/")
        if first.startswith("~"):
            home = (await host.one(api.locate, path=first, base="~"))["path"]
            written[name] = f"{home if name == 'chdir' else home.replace('%', '%%')}{slash}{rest}"
    return written
