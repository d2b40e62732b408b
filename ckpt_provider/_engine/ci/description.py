"""The arguments of a CI run, checked, and the matrix that they stand for."""

import itertools
import math
import re
import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, field_validator, model_validator

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import seconds, structure
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.slurm.fields import ContainerTool

MAX_NAME = 56
_BUILTINS = {".", "source", "cd", "export", "unset", "set", "exit", "exec", "eval", "trap", "alias"}
_MCLI_DEFAULTS = {"cluster": "r1z4", "gpu_type": "a100_40gb", "gpu_num": 2, "image": "mosaicml/pytorch:latest"}


def _words(value: Any) -> Any:
    """Quotes group words, as in a shell, but nothing is expanded."""
    if not isinstance(value := structure(value), str):
        return value
    words = shlex.split(value.replace("\N{NO-BREAK SPACE}", " "))  # as pasted from a web page
    if pasted := next((word for word in words if re.match(r"(-\S*=)?[\u2013\u2014\u2018\u201c]", word)), None):
        raise ValueError(f"{pasted} has a long dash or a curly quote, as documents do; type plain ones")
    if operator := next((word for word in words if word in ("&&", "||", "|", ";", ">", "<", "&")), None):
        raise ValueError(f"no shell reads this, so {operator} has no meaning; use one command a line, or a script")
    if words and (words[0] in _BUILTINS or re.match(r"[A-Za-z_]\w*=", words[0])):
        raise ValueError(f"no shell reads this, so {words[0]} cannot work; use `env NAME=value command`, or a script")
    return words


def _lines(value: Any) -> Any:
    lines = structure(value)
    lines = lines.splitlines() if isinstance(lines, str) else lines
    if not isinstance(lines, list | tuple):
        return lines
    lines = [line.strip() if isinstance(line, str) else line for line in lines]
    return [line for line in lines if str(line)[:1] not in ("", "#")]


def _not_an_option(value: str) -> str:
    if value.startswith("-") or not value.isprintable():
        raise ValueError(f"{value!r} must not begin with - or hold a control character")
    return value


StringList = Annotated[list[str], BeforeValidator(_words)]
WholeSeconds = Annotated[int, BeforeValidator(lambda value: math.ceil(seconds(value)))]
Operand = Annotated[str, AfterValidator(_not_an_option)]


class CiRun(Arguments):
    repository: Operand
    """The repository to test: a git URL, a path on the cluster, or ``owner/name`` on GitHub. With Slurm, a folder of
    that name in ``workdir`` wins over GitHub."""
    git_branch: Operand | None = None
    """The branch or tag to test. By default it is the repository's default branch."""
    git_commit: str | None = argument(None, pattern=r"^[0-9a-fA-F]{4,64}$")
    """The commit to test. It wins over the branch."""
    pr_number: int | None = argument(None, ge=1, lt=10**12)
    """The pull request to test. It wins over the branch and the commit. Older runs for it are cancelled."""
    name: str = "mcp-pytest"
    """How the run's name begins."""
    install: Annotated[list[StringList], BeforeValidator(_lines)] = []
    """Commands that run before the tests, one on each line, such as ``pip install .[dev]``."""
    pytest_command: StringList = argument(["pytest"], min_length=1)
    """The command that runs the tests, by default ``pytest``. Use ``coverage run -m pytest`` to report coverage."""
    pytest_markers: str | None = None
    """The expression for pytest's ``-m``, such as ``gpu and not slow``."""
    marker_sets: Annotated[list[str], BeforeValidator(_lines)] = []
    """Several such expressions, one on each line, used if ``pytest_markers`` is empty. Each runs with each image."""
    pytest_args: StringList = []
    """More arguments for pytest in both passes, such as ``-v``. The first pass is one process; see ``launcher``."""
    single_pass_args: StringList = []
    """More arguments for pytest in the first pass alone."""
    runner: StringList = []
    """What goes before the pytest command in the first pass, such as ``python -m``."""
    launcher: StringList = []
    """What goes before it in a second, distributed pass, such as ``torchrun --nproc-per-node {world_size} -m``. That
    pass needs two GPUs or more, and its world size is their number."""
    coverage: bool = True
    """Combine and report coverage, if the tests collected any."""
    backend: Literal["mcli", "slurm"] = "mcli"
    """Whether the tests run on the MosaicML platform or on a Slurm cluster."""
    cluster: str | None = None
    """The cluster to run on. With mcli, the default is ``r1z4``. With Slurm, it is the login node's own."""
    gpu_type: str | None = None
    """The type of GPU. With mcli, the default is ``a100_40gb``. With Slurm, any type will do by default."""
    gpu_num: int = argument(0, ge=0)
    """The number of GPUs, all on one node. With mcli, the default is 2. With Slurm, it is none."""
    image: Operand | None = None
    """The container image. With mcli, the default is ``mosaicml/pytorch:latest``. With Slurm, none is needed."""
    images: Annotated[list[Operand], BeforeValidator(_lines)] = []
    """Several images, one on each line, used if ``image`` is empty."""
    timeout: WholeSeconds = argument(1800, ge=1)
    """The seconds that a run may take once it has started."""
    queue_timeout: WholeSeconds | None = argument(None, ge=1)
    """The seconds that a run may take to start."""
    workdir: str | None = None
    """The folder on the cluster that gets ``ci-logs/``. By default it is your home."""
    partition: str | None = None
    """The Slurm partition to run in."""
    account: str | None = None
    """The Slurm account to charge."""
    cpus: int | None = argument(None, ge=1)
    """The number of CPUs for a run."""
    memory: str | None = None
    """The memory for a run, such as ``32G``."""
    container: ContainerTool = "auto"
    """The program that runs an image under Slurm."""
    _folder: str = PrivateAttr("")

    @model_validator(mode="before")
    @classmethod
    def _platform_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if str(fields.get("backend", "mcli")).lower() != "mcli":
            return fields
        return _MCLI_DEFAULTS | ({"image": None} if fields.get("images") else {}) | fields

    @model_validator(mode="after")
    def _arguments_must_arrive(self) -> Self:
        has_arguments = self.pytest_markers or self.marker_sets or self.pytest_args or self.single_pass_args
        if has_arguments and self.pytest_command[-3:-1] in (["sh", "-c"], ["bash", "-c"]):
            raise ValueError("""sh -c would drop the markers and arguments; write sh -c 'pytest "$@"' sh""")
        return self

    @field_validator("repository")
    @classmethod
    def _without_credential(cls, repository: str) -> str:
        parts = urlsplit(repository)
        if parts.password or (parts.username and parts.scheme.startswith("http")):
            raise ValueError("a credential in the URL would reach the logs; give the cluster an SSH key or a helper")
        return repository

    @model_validator(mode="after")
    def _expand_github_name(self) -> Self:
        if ":" not in self.repository.partition("/")[0]:  # by git's own rule, it is no URL
            self._folder = self.repository
        if short := re.fullmatch(r"(\w[\w-]*/[\w.-]+?)(\.git)?/?", self.repository):
            self.repository = f"https://github.com/{short[1]}.git"
        return self

    @property
    def folder(self) -> str:
        """The repository as it was written, if that may be a path. Only a node can tell whether it exists."""
        return self._folder

    @field_validator("git_branch")
    @classmethod
    def _plain_ref(cls, branch: str) -> str:
        if re.search(r"[\s:*?\[\\^~]|^\+", branch):  # git would read these as a refspec
            raise ValueError(f"{branch!r} is not the name of a branch")
        return branch

    @property
    def run_name(self) -> str:
        """A name that fits the platform's rules. What is cut is the base, never the PR's number."""
        ref = f"branch-{self.git_branch}" if self.git_branch else ""
        ref = f"commit-{self.git_commit[:12]}" if self.git_commit else ref
        ref = _slug(f"pr-{self.pr_number}" if self.pr_number else ref, 40)
        return "-".join(filter(None, [_slug(self.name, MAX_NAME - len(ref) - 1) or "ci", ref]))

    @property
    def supersede_key(self) -> str | None:
        """Runs under other names are other suites, which may test one PR side by side."""
        return digest(self.name, self.repository, self.pr_number) if self.pr_number else None

    def matrix(self) -> list[Self]:
        """A single value wins over a list, so that a trigger can narrow a site's default matrix."""
        images: list[str | None] = [self.image] if self.image or not self.images else [*self.images]
        marker_sets: list[str | None] = [self.pytest_markers]
        if self.marker_sets and not self.pytest_markers:
            marker_sets = [*self.marker_sets]
        cells = itertools.product(images, marker_sets)
        return [self.model_copy(update={"image": image, "pytest_markers": markers}) for image, markers in cells]


def _slug(text: str, most: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:most].rstrip("-")
