import secrets
import tempfile
from pathlib import Path

import pytest

from tests.sites.apptainer import ApptainerBed, ApptainerSite
from tests.sites.guest import Guest, GuestRun, GuestSite


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest")) as booted:
        yield booted


@pytest.fixture
def nfs_version():
    """A test may be parametrized with "v3" too."""
    return "v4"


@pytest.fixture
def guest_site(guest, nfs_version, monkeypatch):
    with GuestSite(guest, f"/nfs/{nfs_version}/{secrets.token_hex(4)}", monkeypatch) as site:
        yield site


@pytest.fixture
def guest_run(guest_site, tmp_path_factory):
    return GuestRun(guest_site, tmp_path_factory)


@pytest.fixture(scope="session")
def apptainer():
    with tempfile.TemporaryDirectory(prefix="ckpt-", dir="/var/tmp") as folder, ApptainerBed(Path(folder)) as bed:
        yield bed


@pytest.fixture
def apptainer_site(apptainer, sshd, monkeypatch):
    with ApptainerSite(apptainer, sshd, monkeypatch) as site:
        yield site
