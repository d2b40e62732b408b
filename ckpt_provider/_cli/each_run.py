"""Do a command's work on one training run's folder, or with ``--config`` on those of a checkpoints.yaml."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import typer

from ckpt_provider._cli import exit_codes, requests
from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Given, refuse_blanks, spelled
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.checkpoints import config_file, configured_folders
from ckpt_provider._engine.checkpoints.config_file import Role, RunConfig
from ckpt_provider._engine.checkpoints.configured_folders import Folder
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError, InputError

_Request = TypeVar("_Request", bound=Arguments)
_OF_ONE_FOLDER = ("archive_root", "s3_root", "results_dir", "evals")


@dataclass(frozen=True)
class _Labelled(Output):
    """A ``Log`` whose lines say which folder they are about."""

    label: str = ""

    def _tell(self, text: str, style: str) -> None:
        super()._tell(f"{self.label}: {text}", style)


@dataclass(frozen=True)
class EachRun(Generic[_Request]):
    """:param work: Returns a report, which has ``errors``."""

    role: Role
    kind: type[_Request]
    work: Callable[[Clients, _Request, Output], Awaitable[Mapping[str, Any]]]
    show: Callable[[Output, Any], None]
    aws: Aws
    cluster: Cluster
    output: Output

    async def run(self, context: typer.Context, config: str | None, given: Given) -> Exit:
        if config is not None:
            refuse_blanks("config", config)
            sources = {name: context.get_parameter_source(name) for name in given}
            typed = {name: given[name] for name, source in sources.items() if not source or source.name != "DEFAULT"}
            return await self._configured(config, typed)
        if given["path"] is None:
            raise InputError("give PATH, the folder that holds the checkpoints, or --config")
        request = requests.read_for_checkpoints(self.kind, self.cluster, given)
        async with self.aws.clients(self.cluster) as clients:
            report = await self.work(clients, request, self.output)
        self.output.result(dict(report), self.show)
        for error in report["errors"]:
            self.output.complain(error)
        return Exit.FAILED if report["errors"] else Exit.OK

    async def _configured(self, file: str, typed: Given) -> Exit:
        """One folder's failure stops no other."""
        if fixed := [name for name in _OF_ONE_FOLDER if typed.get(name)]:
            raise InputError(f"{spelled(fixed[0])} cannot go with --config; set it for each run in {file}")
        runs, wanted = config_file.load(file).runs, typed.pop("path", None)
        refuse_blanks("path", wanted)
        async with self.aws.clients(self.cluster) as clients:
            folders = await self._folders(clients.cluster, file, runs, wanted)
            if typed.get("checkpoint") and len(folders) > 1:
                raise InputError(f"a checkpoint belongs to one run; name one of {', '.join(e.label for e in folders)}")
            todo = [(each, None if each.error else self._request(runs[each.run], each, typed)) for each in folders]
            ends = await asyncio.gather(*(self._attempt(clients, *each) for each in todo))
        reports = {folder.label: report for folder, (report, _) in zip(folders, ends, strict=True)}
        self.output.result({"runs": reports}, self._show_all)
        for label, error in ((label, error) for label, report in reports.items() for error in report["errors"]):
            self.output.complain(f"{label}: {error}")
        return max((code for _, code in ends), default=Exit.OK)

    async def _folders(self, host: Host, file: str, runs: Mapping[str, RunConfig], wanted: str | None) -> list[Folder]:
        """:param wanted: A run's name, or that of one folder of a glob, such as ``sweep/lr3``."""
        named = [run for name, run in runs.items() if wanted is None or f"{wanted}/".startswith(f"{name}/")]
        if not named:
            raise InputError(f"{file} has no run {wanted!r}; with --config, name one of {', '.join(runs)}, or none")
        if not (chosen := {run.name: run for run in named if run.arguments(self.role) is not None}):
            key = "evals" if self.role == "eval" else self.role
            raise InputError(f"there is nothing to do: {file} has no `{key}:` for {wanted or 'any run'}")
        if len(clusters := {run.ssh_conn_id for run in chosen.values()}) > 1:
            raise InputError(f"the runs of {file} are on several connections, and this command reaches one; name a run")

        async def host_of(_: str | None) -> Host:
            return host

        await host.call()  # a login that fails is one error, not one for each run
        neighbours = [run for run in runs.values() if run.ssh_conn_id in clusters]
        folders = [e for e in await configured_folders.find(neighbours, host_of, self.output) if e.run in chosen]
        if wanted is None or wanted in runs:
            return folders
        if not (found := [each for each in folders if each.label == wanted.rstrip("/")]):
            raise InputError(
                f"no folder is called {wanted!r}; there are {', '.join(e.label for e in folders) or 'none'}"
            )
        return found

    def _request(self, run: RunConfig, folder: Folder, typed: Given) -> _Request:
        settings = run.arguments(self.role, folder.path, folder.match) or {}
        if self.role == "retention":  # deleting takes both the file's word and the command's
            is_allowed = getattr(self.kind.read(**settings), "delete", False)
            if typed.get("delete") and not is_allowed:
                self.output.warning(f"{folder.label}: a plan only, since the file does not give it `delete: true`")
            typed = typed | {"delete": bool(is_allowed and typed.get("delete"))}
        return requests.read_for_checkpoints(self.kind, self.cluster, typed, settings)

    async def _attempt(self, clients: Clients, folder: Folder, request: _Request | None) -> tuple[dict[str, Any], Exit]:
        code, message = Exit.FAILED, folder.error
        if request:
            try:
                report = await self.work(clients, request, _Labelled(label=folder.label))
                return dict(report), Exit.FAILED if report["errors"] else Exit.OK
            except CkptError as error:
                code, message = exit_codes.explain(error)
        return {"errors": [message], "exit_code": code}, code

    def _show_all(self, output: Output, result: Any) -> None:
        for label, report in result["runs"].items():
            if "exit_code" not in report:
                output.line(f"\n{label}", "bold")
                self.show(output, report)
