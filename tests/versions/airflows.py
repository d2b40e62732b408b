"""The other versions of Airflow: each is installed from its pins, and runs this checkout's wheel."""

import contextlib
import os
import re
import secrets
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

import httpx

from ckpt_provider._sandbox.airflow import USER, AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, Service, free_port, listening, run
from tests.install.compose import NOT_AS_ROOT, TOOLS
from tests.install.environment import ROOT, UV
from tests.support.airflow import gather_dags

PINS = Path(__file__).with_name("pins")
VERSIONS = sorted(path.stem for path in PINS.glob("*.txt"))
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]


def install(version, folder):
    """Returns an interpreter that has this Airflow, and the variables with which it finds our package in ``folder``."""
    prefix = ROOT / f".tools/airflow-{version}"
    python = str(prefix / "bin/python")
    run([UV, "venv", "--allow-existing", "--python", sys.executable, prefix])
    run([UV, "pip", "sync", "--python", python, PINS / f"{version}.txt"])
    run([UV, "pip", "install", "--python", python, "--no-deps", "--target", folder / "package", ROOT])
    path = f"{prefix}/bin:{os.environ['PATH']}"
    return python, {"PYTHONPATH": str(folder / "package"), "PYTHONSAFEPATH": "1", "PATH": path}


def settings(**values):
    return {f"AIRFLOW__{name}": str(value) for name, value in values.items()}


@contextlib.contextmanager
def started(version, folder, env=None, kind=None, *, tabs=True):
    """That Airflow's services, with the ready DAGs and those of the tests."""
    python, found = install(version, folder)
    if not tabs:
        (entry_points,) = folder.glob("package/*.dist-info/entry_points.txt")
        kept = [line for line in entry_points.read_text().splitlines(keepends=True) if "ckpt_ui" not in line]
        entry_points.unlink()  # it may be a link into uv's cache
        entry_points.write_text("".join(kept))
    dags = gather_dags(folder / "dags")
    kind = kind or (Airflow2 if version.startswith("2.") else Airflow3)
    if kind is not Airflow2:
        shutil.copy(Path(__file__).with_name("watched.py"), dags)
    env = found | settings(SCHEDULER__TASK_INSTANCE_HEARTBEAT_SEC=1) | (env or {})
    with kind(folder / "airflow", dags, {}, env, python=python) as airflow:
        airflow.version, airflow.dags = version, dags
        yield airflow


class Postgres(Service):
    def _start(self):
        port, password = free_port(), secrets.token_hex(16)
        self.url = f"postgresql+psycopg2://airflow:{password}@{LOOPBACK}:{port}/postgres"
        (self.folder / "password").write_text(password)
        user, data = NOT_AS_ROOT if os.geteuid() == 0 else [], self.folder / "data"
        login = ["--username=airflow", f"--pwfile={self.folder}/password", "--auth=password"]
        run([*user, TOOLS / "initdb", *login, "--no-sync", "-E", "UTF8", data])
        log = self.folder / "postgres.log"
        argv = [*user, TOOLS / "postgres", "-D", data, "-F", "-h", LOOPBACK, "-p", str(port), "-k", ""]
        self._launch("postgres", Daemon(argv, log, lambda: "ready to accept" in log.read_text(), os.environ))


class Airflow3(AirflowSandbox):
    has_tabs, run_type = True, DagRun

    def tab(self, run, route, client=None, **query):
        """The answer of one of the tabs' data routes."""
        return (client or self._http).get(
            f"/ckpt/api/dags/{run.dag_id}/{route}", params={"run_id": run.run_id, **query}
        )

    def overview(self, client=None):
        return (client or self._http).get("/ckpt/api/overview").raise_for_status().json()

    @contextlib.contextmanager
    def client(self, user):
        with httpx.Client(base_url=self.url, timeout=60, trust_env=False) as client:
            self._log_in(client, user)
            yield client

    def _use_postgres(self):
        database = self._stack.enter_context(Postgres(self.folder / "postgres"))
        self.env |= settings(DATABASE__SQL_ALCHEMY_CONN=database.url)

    def _add_fab_user(self, name, role):
        names = [f"--{field}={name}" for field in ("username", "firstname", "lastname")]
        login = [f"--email={name}@example.org", f"--password={self.password}", f"--role={role}"]
        self.commands.run("users", "create", *names, *login)


class DagRun2(DagRun):
    _LINE = re.compile(r"^\[(\S+)\] \{.*?\} [A-Z]+ - (.*?)(?=^\[\d{4}-|\Z)", re.M | re.S)

    def log(self, task_id):
        """Its logs are text, and only the triggerer's own says that a trigger starts."""
        folder = self.airflow.folder / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        lines = [line for file in folder.rglob("*.log") for line in self._LINE.findall(file.read_text())]
        name = f"trigger {self.dag_id}/{self.run_id}/{task_id}/"
        lines += [
            line for line in self._LINE.findall(self.airflow.daemons["triggerer"].log.read_text()) if name in line[1]
        ]
        return [{"timestamp": at, "event": event.strip()} for at, event in sorted(lines, key=lambda line: line[0])]


class Airflow2(Airflow3):
    """It answers as Airflow 3 does, so that the same tests run on it."""

    _API = "/api/v1"
    has_tabs, run_type = False, DagRun2

    def api(self, method, path, **arguments):
        if method == "PATCH" and "/taskInstances/" in path:
            arguments["json"] = arguments["json"] | {"dry_run": False}
        elif "/xcomEntries/" in path:
            arguments["params"] = arguments["params"] | {"stringify": False}
        elif path.endswith("/dagRuns") and method == "POST":
            arguments["json"] = {"conf": arguments["json"]["conf"]}
        elif path.endswith("/clearTaskInstances"):  # this route leaves a running task as it is, so clear its DAG run
            run_id = quote(arguments["json"]["dag_run_id"], safe="")
            path, arguments["json"] = path.replace("clearTaskInstances", f"dagRuns/{run_id}/clear"), {"dry_run": False}
        return super().api(method, path, **arguments)

    def trigger(self, dag_id, conf):
        return DagRun2(self, dag_id, super().trigger(dag_id, conf).run_id)

    def _start(self):
        self._use_postgres()  # with SQLite it runs one task at a time
        self.env |= settings(
            CORE__EXECUTOR="LocalExecutor",
            CORE__DEFAULT_TASK_RETRY_DELAY=1,  # it waits this long to start a running task that was cleared
            SCHEDULER__JOB_HEARTBEAT_SEC=1,
            SCHEDULER__MIN_FILE_PROCESS_INTERVAL=3600,
            SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL=1,
            WEBSERVER__WORKER_REFRESH_BATCH_SIZE=0,
            WEBSERVER__WEB_SERVER_MASTER_TIMEOUT=300,
            WEBSERVER__BASE_URL=self.url,
        )
        super()._start()

    def _add_users(self):
        self._add_fab_user(USER, "Admin")

    def _services(self):
        web = ["webserver", "--workers=1", f"--hostname={LOOPBACK}", f"--port={self._port}"]
        return {"webserver": web} | {name: [name, "--skip-serve-logs"] for name in ("scheduler", "triggerer")}

    def _healthy(self):
        for daemon in self.daemons.values():
            daemon.check()
        with contextlib.suppress(httpx.TransportError):
            health = listening(self._port) and self.api("GET", "health")
            return health and all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))
        return False

    def _log_in(self, client, user):
        token = re.search(r'name="csrf_token"[^>]* value="(.+?)"', client.get("/login/").text)[1]
        client.post("/login/", data={"username": user, "password": self.password, "csrf_token": token})
