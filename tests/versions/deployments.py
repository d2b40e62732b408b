"""`make test-versions`: an upgrade of Airflow in mid-campaign, and deployments that are unlike the sandbox."""

import os
import secrets
from collections import Counter

import pytest

from ckpt_provider._sandbox.airflow import USER
from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, free_port, listening, wait_until
from tests.e2e.test_scheduler import COUNTED, await_state, connect, mark, started
from tests.install.environment import ROOT
from tests.versions import airflows, scenarios
from tests.versions.airflows import NEWEST, OLDEST, settings

on_celery = pytest.mark.xdist_group("celery")
GUEST = "guest"


def object_storage(folder):
    """Every XCom goes to a file."""
    return settings(
        CORE__XCOM_BACKEND="airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        COMMON_IO__XCOM_OBJECTSTORAGE_PATH=f"file://{folder}",
        COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD=0,
    )


def progress_objects(folder):
    values = [scenarios.stored_object(path) for path in folder.glob("tiled_array/*/tiles/*")]
    return [value["done"] for value in values if "done" in value and "tile_output" not in value]


class Celery(airflows.Airflow3):
    """CeleryExecutor with Redis and PostgreSQL, two triggerers, and the FAB auth manager."""

    def _start(self):
        port, password = free_port(), secrets.token_hex(16)
        argv = [ROOT / ".tools/redis/bin/redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
        argv += ["--requirepass", password, "--dir", self.folder]
        self._launch("redis", Daemon(argv, self.folder / "redis.log", lambda: listening(port), os.environ))
        self._use_postgres()
        self.env |= settings(
            CORE__EXECUTOR="CeleryExecutor",
            CORE__AUTH_MANAGER="airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            CELERY__BROKER_URL=f"redis://:{password}@{LOOPBACK}:{port}/0",
            CELERY__OPERATION_TIMEOUT=60,
            CELERY__SYNC_PARALLELISM=1,
        )
        super()._start()

    def _add_users(self):
        self._add_fab_user(USER, "Admin")

    def _services(self):
        worker = ["celery", "worker", "--concurrency=2", "--skip-serve-logs", "--without-mingle", "--without-gossip"]
        services = super()._services()
        return services | {"worker": worker, "other-triggerer": services["triggerer"]}

    def add_guest(self, dag_id):
        """A user whose role may see one DAG, and change nothing."""
        self.commands.run("sync-perm", "--include-dags")
        self.commands.run("roles", "create", GUEST)
        shown = ["Website", "DAG Runs", "Task Instances", "XComs", f"DAG:{dag_id}"]
        self.commands.run("roles", "add-perms", GUEST, "--action", "can_read", "--resource", *shown)
        self._add_fab_user(GUEST, GUEST)


@pytest.fixture(scope="module")
def celery(tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    with airflows.started(NEWEST, folder, object_storage(folder / "xcoms"), Celery) as running:
        running.xcoms = folder / "xcoms"
        yield running


@on_celery
def test_a_campaign_and_a_collection_on_celery_and_who_may_see_them(celery, site):
    campaign = scenarios.campaign_with_a_failure(celery, site, scenarios.campaign_form(celery, site))
    assert progress_objects(celery.xcoms) == [8]
    scenarios.configure(celery, site)
    collection = scenarios.collection(celery, site)

    celery.add_guest("tiled_array")
    with celery.client(GUEST) as guest:
        shown = celery.tab(campaign, "tiles", guest).json()
        assert (shown["map"]["states"]["done"], shown["backfill"]["allowed"]) == ("1-8", False)
        assert celery.tab(campaign, "checkpoints", guest).json()["admin"] == "forbidden"
        for route in ("checkpoints", "checkpoints/report", "tiles"):
            assert celery.tab(collection, route, guest, task_id="run.collect", map_index=0).status_code == 403
        everything, own = celery.overview(), celery.overview(guest)
    assert [row["link"]["run_id"] for row in everything["folders"]] == [collection.run_id]
    assert (own["folders"], [row["progress"]["done"] for row in own["campaigns"]]) == ([], [8])
    assert not [path for path in celery.xcoms.rglob("*") if path.is_file() and '"origin"' in path.read_text()]


@on_celery
def test_a_trigger_that_moves_cancels_nothing_until_its_task_is_marked_failed(celery, site):
    conf = {"ssh_conn_id": connect(celery, site.connection()), "workdir": str(site.work), "deferrable": True}
    run = started(celery.trigger("job", conf | {"command": COUNTED}), site, deferrable=True)

    def starts():
        return sum("starting" in record["event"] for record in run.log("task"))

    for name in ("triggerer", "other-triggerer"):  # whichever has it, it has moved after this
        celery.daemons[name].stop()
        celery.daemons[name].start()
    wait_until(lambda: starts() > 1, "the trigger to start again", every=0.5)
    assert (site.read("runs"), site.calls("scancel")) == ("ran\n", [])
    mark(run, "failed")
    site.await_empty_queue()


@pytest.mark.xdist_group("upgrade")
def test_a_campaign_begun_on_the_oldest_is_finished_on_the_newest(site, tmp_path):
    site.tile_script("(( BOX > 4 )) && gate")
    with airflows.started(OLDEST, tmp_path / "old", object_storage(tmp_path / "xcoms")) as old:
        run = old.trigger("tiled_array", scenarios.campaign_form(old, site))
        await_state(run, "deferred", "tiles")
        wait_until(lambda: progress_objects(tmp_path / "xcoms") == [4], "one object with the progress", every=0.5)
        site.await_starts(8)
    assert (len(site.queue()), site.calls("scancel")) == (4, [])
    submissions = len(site.calls("sbatch"))
    with airflows.started(NEWEST, tmp_path / "new") as new:
        run = new.trigger("tiled_array", scenarios.campaign_form(new, site))
        await_state(run, "deferred", "tiles")
        site.open_gate()
        assert scenarios.succeeds(run).xcom("tiles")["complete"]
    assert site.starts() == Counter(range(1, 9))
    assert [call for call in site.calls("sbatch")[submissions:] if "--test-only" not in call] == []


@pytest.mark.xdist_group("upgrade")
def test_cancelling_does_not_need_the_tabs(site, tmp_path):
    with airflows.started(NEWEST, tmp_path, tabs=False) as airflow:
        assert "ckpt" not in [plugin["name"] for plugin in airflow.api("GET", "plugins")["plugins"]]
        conf = {"ssh_conn_id": connect(airflow, site.connection()), "workdir": str(site.work), "deferrable": True}
        run = started(airflow.trigger("job", conf | {"command": COUNTED}), site, deferrable=True)
        airflow.daemons["triggerer"].stop()
        mark(run, "failed")
        airflow.daemons["triggerer"].start()
        site.await_empty_queue()
