"""Airflow's services on loopback, and a small client of its REST API."""

import contextlib
import json
import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from ckpt_provider import _shipped_files
from ckpt_provider._sandbox.daemons import LOOPBACK, SandboxError, Service, free_port, listening, wait_until
from ckpt_provider._sandbox.forkserver import ForkedDaemon, ForkServer

USER = "admin"
VIEWER = "viewer"
"""A read-only account. It has the same password."""


def ready_dags() -> Path:
    return _shipped_files.folder("dags")


class AirflowSandbox(Service):
    """
    :param folder: Its ``AIRFLOW_HOME``.
    :param dags: The folder of its DAGs.
    :param connections: By id, in Airflow's JSON form.
    :param env: More variables for every service.
    :param prefix: The path that Airflow is served under, such as ``/airflow``.
    :param python: The interpreter of the environment that has Airflow.
    """

    _API = "/api/v2"

    def __init__(
        self,
        folder: Path,
        dags: Path,
        connections: Mapping[str, Mapping[str, object]],
        env: Mapping[str, str] | None = None,
        prefix: str = "",
        python: str = sys.executable,
    ) -> None:
        super().__init__(folder)
        self._port, self._execution_port = free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self._port}{prefix}"
        self.password = secrets.token_urlsafe(12)
        self._connections, self._python = connections, python
        self._http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        settings = {
            "CORE__DAGS_FOLDER": dags,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__PARALLELISM": 4,
            "CORE__EXECUTION_API_SERVER_URL": f"http://{LOOPBACK}:{self._execution_port}{prefix}/execution/",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin,{VIEWER}:viewer",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.folder / "passwords.json",
            # With SQLite's own 5 s, a busy machine makes a request fail for a locked database.
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.folder}/airflow.db?timeout=30",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,  # a file that changes is still parsed at once
            "WORKERS__MIN_HEARTBEAT_INTERVAL": 1,
            "WORKERS__EXECUTION_API_TIMEOUT": 30,  # a laptop that also plays the cluster can be slow
            "API__BASE_URL": self.url,
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
        }
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            **{f"AIRFLOW__{name}": str(value) for name, value in settings.items()},
            "AIRFLOW_HOME": str(self.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": LOOPBACK,
            "no_proxy": LOOPBACK,
            **(env or {}),
        }

    def api(self, method: str, path: str, **arguments: Any) -> Any:
        """Call the REST API. None if there is no such thing."""
        response = self._http.request(method, f"{self._API}/{path}", **arguments)
        if response.status_code == httpx.codes.NOT_FOUND and method == "GET":
            return None
        if response.is_error:
            raise SandboxError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response.json()

    def add_connection(self, conn_id: str, fields: Mapping[str, object]) -> str:
        self.api("POST", "connections", json={**fields, "connection_id": conn_id, "extra": json.dumps(fields["extra"])})
        return conn_id

    def trigger(self, dag_id: str, conf: Mapping[str, object]) -> "DagRun":
        wait_until(lambda: self.api("GET", f"dags/{dag_id}"), f"Airflow to load {dag_id}", every=0.5)
        created = self.api("POST", f"dags/{dag_id}/dagRuns", json={"conf": conf, "logical_date": None})
        return DagRun(self, dag_id, created["dag_run_id"])

    def _start(self) -> None:
        module = "ckpt_provider._sandbox.airflow_command"
        self.commands = ForkServer(module, self.folder / "commands.log", self.env, self._python)
        self._stack.callback(self.commands.close)
        self.commands.run("db", "migrate")
        self._add_users()
        if self._connections:  # before a schedule can start a task that needs them
            listed = self.folder / "connections.json"
            listed.touch(0o600)
            listed.write_text(json.dumps(self._connections))
            self.commands.run("connections", "import", listed)
        for name, arguments in self._services().items():
            self._launch(name, ForkedDaemon(self.commands, arguments, self.folder / f"{name}.log"))
        self._stack.callback(self._http.close)
        wait_until(self._healthy, "Airflow to start", seconds=300, every=0.5)
        self._log_in(self._http, USER)

    def _add_users(self) -> None:
        passwords = self.folder / "passwords.json"
        passwords.touch(0o600)
        passwords.write_text(json.dumps(dict.fromkeys((USER, VIEWER), self.password)))

    def _services(self) -> dict[str, list[str]]:
        """The arguments of the ``airflow`` command for each."""
        return {
            # Apart, since a POST writes its audit row on the server's event loop. In one process with SQLite, it
            # would wait there for a lock that a task's request can only give up on the same loop.
            "api-server": ["api-server", "--apps=core", f"--host={LOOPBACK}", f"--port={self._port}"],
            "execution-api": ["api-server", "--apps=execution", f"--host={LOOPBACK}", f"--port={self._execution_port}"],
            "dag-processor": ["dag-processor"],
            "scheduler": ["scheduler", "--skip-serve-logs"],  # the log servers would bind every interface
            "triggerer": ["triggerer", "--skip-serve-logs"],
        }

    def _log_in(self, client: httpx.Client, user: str) -> None:
        token = client.post("/auth/token", json={"username": user, "password": self.password}).json()
        client.headers["Authorization"] = f"Bearer {token['access_token']}"

    def _healthy(self) -> bool:
        for daemon in self.daemons.values():
            daemon.check()
        with contextlib.suppress(httpx.TransportError):
            health = self.api("GET", "monitor/health")
            return listening(self._execution_port) and all(
                health[part]["status"] == "healthy" for part in ("scheduler", "triggerer", "dag_processor")
            )
        return False


class DagRun:
    def __init__(self, airflow: AirflowSandbox, dag_id: str, run_id: str) -> None:
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    @property
    def outcome(self) -> str | None:
        """The run's state, once it has ended."""
        state: str = self.airflow.api("GET", self.path)["state"]
        return state if state in ("success", "failed") else None

    def task(self, task_id: str) -> dict[str, Any]:
        return self.airflow.api("GET", f"{self.path}/taskInstances/{task_id}") or {}

    def xcom(self, task_id: str, key: str = "return_value", map_index: int = -1) -> Any:
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        entry = self.airflow.api("GET", path, params={"map_index": map_index})
        return entry and entry["value"]

    def log(self, task_id: str) -> list[dict[str, Any]]:
        """The task's log records, from workers and triggers, in order."""
        folder = self.airflow.folder / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        lines = [line for file in folder.rglob("*.log") for line in file.read_text().split("\n")[:-1]]
        return sorted(map(json.loads, lines), key=lambda record: str(record["timestamp"]))

    def post_mortem(self) -> str:
        """What failed. Airflow can fail a task without a word in the task's own log, so the services' logs count."""
        lines = []
        for task in self.airflow.api("GET", f"{self.path}/taskInstances")["task_instances"]:
            if task["state"] == "failed":
                lines.append(f"task {task['task_id']} failed")
                for record in (each for each in self.log(task["task_id"]) if each["level"] == "error"):
                    details = [f"  {each['exc_type']}: {each['exc_value']}" for each in record.get("error_detail", [])]
                    lines += details or [f"  {record['event']}"]
        for name, daemon in self.airflow.daemons.items():
            errors = [line for line in daemon.log.read_text(errors="replace").splitlines() if "[error" in line]
            lines += [f"{name}: {line[:600]}" for line in errors[-3:]]
        return "\n".join(lines)
