"""
Run the Compose stack with no Docker: each service's own command, environment and health check, as a process.

A volume is a folder, and every address is a free port on loopback. Only PostgreSQL's image is stood in for.
"""

import functools
import graphlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx

from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, Service, free_port, run, wait_until
from tests.install.environment import ROOT
from tests.support.bucket import TOOLS as S3_TOOLS

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
TOOLS = ROOT / ".tools/deploy/bin"
_POSTGRES = """
test -e "$PGDATA/PG_VERSION" ||
    initdb --username="$POSTGRES_USER" --pwfile="$POSTGRES_PASSWORD_FILE" --auth=scram-sha-256 --no-sync -E UTF8
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -F postgres
exec postgres -F -h 0.0.0.0 -p 5432 -k ''
"""
# PostgreSQL refuses to be root. It must still reach its programs and its folder, which may be in root's home.
NOT_AS_ROOT = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--securebits=+no_setuid_fixup"]
NOT_AS_ROOT += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


def config(**env):
    """The compose file, as Compose itself validates and resolves it."""
    return json.loads(
        run([TOOLS / "docker-compose", "-f", ROOT / "docker/compose.yaml", "config", "--format=json"], env)
    )


class Stack(Service):
    """:param python: Its environment stands in for the image's."""

    def __init__(self, folder, python=sys.executable):
        super().__init__(folder)
        self._path = os.pathsep.join(map(str, [Path(python).parent, TOOLS, S3_TOOLS, os.environ["PATH"]]))
        self.services = config()["services"]
        postgres = self.services["postgres"]
        postgres["command"] = [*(NOT_AS_ROOT if os.geteuid() == 0 else []), "sh", "-ec", _POSTGRES]
        postgres["environment"]["PGDATA"] = f"{postgres['volumes'][0]['target']}/data"
        self._ports = {
            name: (each["expose"][0], free_port()) for name, each in self.services.items() if "expose" in each
        }

    @functools.cached_property
    def airflow(self):
        """A client of the API, logged in as the manual says."""
        ((user, password),) = json.loads(self.exec("airflow", "cat", "/stack/airflow/login.json")).items()
        client = httpx.Client(base_url=f"http://{LOOPBACK}:{self._ports['airflow'][1]}", timeout=60, trust_env=False)
        self._stack.callback(client.close)
        token = client.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        client.headers["Authorization"] = f"Bearer {token}"
        return client

    def unpause(self, dag_id):
        path = f"/api/v2/dags/{dag_id}"
        wait_until(lambda: self.airflow.get(path).is_success, f"{dag_id} to load", seconds=300, every=1)
        self.airflow.patch(path, json={"is_paused": False}).raise_for_status()

    def trigger(self, dag_id, **form):
        self.unpause(dag_id)
        self.airflow.post(
            f"/api/v2/dags/{dag_id}/dagRuns", json={"conf": form, "logical_date": None}
        ).raise_for_status()

    def ended(self, dag_id):
        """Wait for the DAG's first run to end."""

        def runs():
            ends = {"state": ["success", "failed"]}
            return self.airflow.get(f"/api/v2/dags/{dag_id}/dagRuns", params=ends).json()["dag_runs"]

        return wait_until(runs, f"a run of {dag_id} to end", seconds=400, every=2)[0]

    def exec(self, name, *argv):
        return run(self._argv(name, argv), self._env(name))

    def _start(self):
        order = graphlib.TopologicalSorter({name: each.get("depends_on", {}) for name, each in self.services.items()})
        order.prepare()
        while order.is_active():
            names = order.get_ready()
            self.up(*names)
            order.done(*names)

    def up(self, *names):
        """Start these, and wait until each is healthy or has run to its end."""
        for name in names:
            argv = self._argv(name, self.services[name]["command"])
            if "healthcheck" in self.services[name]:
                self._launch(name, Daemon(argv, self.folder / f"{name}.log", lambda: True, self._env(name)))
            else:
                run(argv, self._env(name))
        for name in set(names) & set(self.daemons):
            wait_until(lambda name=name: self.healthy(name), f"{name} to be healthy", seconds=300, every=2)

    def healthy(self, name):
        self.daemons[name].check()
        kind, line = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        argv = self._argv(name, ["sh", "-c", line])
        return subprocess.run(argv, env=self._env(name), capture_output=True, check=False).returncode == 0

    def _argv(self, name, argv):
        """Away from the checkout, whose code `python -m` would take for the installed one."""
        return ["env", f"--chdir={self.folder}", *(self._here(name, word) for word in argv)]

    def _env(self, name):
        own = {key: self._here(name, value) for key, value in self.services[name].get("environment", {}).items()}
        return {"PATH": self._path, "HOME": str(self.folder), "LANG": "C.UTF-8", **own}

    def _here(self, name, text):
        """A service sees only the volumes that it mounts, and the others only at the ports that they expose."""
        text = text.replace("$$", "$").replace("0.0.0.0", LOOPBACK)
        for other, (theirs, ours) in self._ports.items():
            text = text.replace(f"{other}:{theirs}", f"{LOOPBACK}:{ours}")
        if name in self._ports:
            theirs, ours = self._ports[name]
            text = re.sub(rf"(?<=[ :=]){theirs}\b", str(ours), text.replace(f"--host={name}", f"--host={LOOPBACK}"))
        assert set(re.findall(r"([\w.-]+):\d{4,5}\b", text)) <= {LOOPBACK}, text
        volumes = {each["target"]: self.folder / each["source"] for each in self.services[name]["volumes"]}
        for folder in volumes.values():
            folder.mkdir(exist_ok=True)
        return re.sub(r"/stack/[\w-]+|/var/lib/postgresql", lambda target: str(volumes[target[0]]), text)
