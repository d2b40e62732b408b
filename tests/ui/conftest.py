"""One real Airflow for all tests of the tabs, served under a path, and Chromium to look at it with."""

import os
import shutil
import uuid
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from ckpt_provider._sandbox.airflow import USER, AirflowSandbox
from ckpt_provider._sandbox.daemons import program
from tests.support.airflow import gather_dags

PATIENCE_MS = 300_000
FRAMES = 30
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Airflow's pages would take the CPU from what is being tested.
CALM = {"AIRFLOW__API__AUTO_REFRESH_INTERVAL": "600"}
# With a config, the checkpoint DAGs would also run every five minutes.
UNSCHEDULED = {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False"}
PER_DAG = {
    "AIRFLOW__CORE__AUTH_MANAGER": "tests.ui.auth_manager.PerDagAuthManager",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}

expect.set_options(timeout=PATIENCE_MS)


def token_of(airflow, user):
    login = {"username": user, "password": airflow.password}
    return httpx.post(f"{airflow.url}/auth/token", json=login, timeout=60, trust_env=False).json()["access_token"]


class Visitor:
    """A person at a browser. ``tab`` is our frame in Airflow's ``page``."""

    def __init__(self, context, airflow):
        self.context, self.airflow = context, airflow
        self.page = context.new_page()
        self.tab = self.page.frame_locator("iframe[src*='/ckpt/']")
        self.faults = []
        self.page.on("pageerror", lambda error: "/ckpt/" in (error.stack or "") and self.faults.append(error.stack))
        self.page.on("request", self._check_stays_home)

    def _check_stays_home(self, request):
        # Not by "/ckpt/" alone: Airflow puts the overview's path in the address of its own page too.
        is_ours = request.frame.url.startswith(f"{self.airflow.url}/ckpt/")
        if is_ours and not request.url.startswith(f"{self.airflow.url}/"):
            self.faults.append(f"a tab asked for {request.url}")

    def log_in(self, then):
        """As the admin, through the form, on the way to the page ``then``."""
        self.page.goto(f"{self.airflow.url}/auth/login?{urlencode({'next': f'{self.airflow.url}/{then}'})}")
        self.page.locator("input[name=username]").fill(USER)
        self.page.locator("input[name=password]").fill(self.airflow.password)
        self.page.locator("button[type=submit]").click()

    def become(self, user):
        """Take the cookie that logging in gives, without the seconds that Airflow's pages take to load."""
        self.context.add_cookies(
            [{"name": "_token", "value": token_of(self.airflow, user), "url": f"{self.airflow.url}/"}]
        )

    def open(self, dag_id, run_id, tab, **more):
        """Show a tab as the whole ``page``, without Airflow's around it."""
        query = urlencode({"dag_id": dag_id, "run_id": run_id, **more})
        self.page.goto(f"{self.airflow.url}/ckpt/static/{tab}/index.html?{query}")

    def bench_frames(self, work, element, change):
        """For ``make bench``: time frames in which the script ``change`` gets the element and the frame's number."""
        if not os.environ.get("CKPT_BENCH"):
            return
        meter = self.context.new_cdp_session(self.page)
        meter.send("Performance.enable", {"timeDomain": "threadTicks"})  # CPU time, which load does not stretch

        def spent():
            metrics = meter.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        before = spent()
        element.evaluate(
            f"""async (element) => {{
                for (let frame = 0; frame < {FRAMES}; frame++) {{
                    ({change})(element, frame);
                    await new Promise(requestAnimationFrame);
                }}
            }}"""
        )
        seconds = (spent() - before) / FRAMES
        print(f"\n{work}: {seconds * 1000:.0f} ms a frame")


@pytest.fixture(scope="session")
def checkpoints_config(tmp_path_factory):
    """The forms know these runs. A test may change their settings, since each task reads the file anew."""
    path = tmp_path_factory.mktemp("config") / "checkpoints.yaml"
    path.write_text("runs: {odd: {path: /nowhere/odd}, sweep: {path: /nowhere/sweep/*}}")
    return path


@pytest.fixture(scope="package")
def airflow(tmp_path_factory, checkpoints_config):
    env = CALM | UNSCHEDULED | PER_DAG | {"AIRFLOW__CKPT__CHECKPOINTS_CONFIG": str(checkpoints_config)}
    dags = gather_dags(tmp_path_factory.mktemp("dags"))
    shutil.copytree(Path(__file__).with_name("dags"), dags, dirs_exist_ok=True)
    with AirflowSandbox(tmp_path_factory.mktemp("airflow"), dags, {}, env, prefix="/team/airflow") as sandbox:
        yield sandbox


@pytest.fixture
def conn_id(airflow, site):
    return airflow.add_connection(f"c{uuid.uuid4().hex}", site.connection())


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, this thread cannot start an event loop."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def visitor(browser, airflow):
    """The test fails if a tab throws, or asks anything of another server."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        made = Visitor(context, airflow)
        yield made
    assert not made.faults


@pytest.fixture
def status(airflow):
    """The status code that a request gets, from a user or, with None, from nobody."""

    def ask(user, method, path, **arguments):
        headers = {"Authorization": f"Bearer {token_of(airflow, user)}"} if user else {}
        return httpx.request(
            method, airflow.url + path, headers=headers, timeout=60, trust_env=False, **arguments
        ).status_code

    return ask
