"""The faults have a Slurm and an sshd of their own to break, and share one Airflow."""

import contextlib

import pytest

pytest.register_assert_rewrite("tests.faults.scene")

from ckpt_provider._sandbox.slurm import SlurmSandbox  # noqa: E402
from ckpt_provider._sandbox.sshd import SshSandbox  # noqa: E402
from tests.faults.in_airflow import AirflowScene, BreakableAirflow  # noqa: E402
from tests.faults.in_threads import ThreadScene  # noqa: E402
from tests.support.site import Site  # noqa: E402


def forgetful(folder, **how):
    """Ended jobs leave its queue at once, but stay in a log that only the tests read."""
    settings = {"MinJobAge": 2, "MaxJobCount": 200, "MessageTimeout": 5}
    settings |= {"JobCompType": "jobcomp/filetxt", "JobCompLoc": folder / "completions"}
    return SlurmSandbox(folder, settings=settings, **how)


@pytest.fixture(scope="session")
def own_slurm(tmp_path_factory):
    with forgetful(tmp_path_factory.mktemp("slurm")) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def slurm_without_accounting(tmp_path_factory):
    with forgetful(tmp_path_factory.mktemp("slurm"), accounting=False) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def own_sshd(tmp_path_factory):
    with SshSandbox(tmp_path_factory.mktemp("ssh"), {}) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    with BreakableAirflow(tmp_path_factory.mktemp("airflow")) as sandbox:
        yield sandbox


@pytest.fixture
def stage(request, own_sshd, tmp_path_factory, monkeypatch):
    """Sets up a scene, to be run in ``threads``, or in Airflow, ``blocking`` or ``deferred``."""
    with contextlib.ExitStack() as sites, contextlib.ExitStack() as scenes:

        def make(way, slurm="own_slurm"):
            airflow = None if way == "threads" else request.getfixturevalue("airflow")
            site = Site(request.getfixturevalue(slurm), own_sshd, tmp_path_factory.mktemp(way), monkeypatch)
            sites.enter_context(site)
            scene = AirflowScene(site, airflow, deferrable=way == "deferred") if airflow else ThreadScene(site)
            scenes.callback(scene.close)
            return scene

        yield make
