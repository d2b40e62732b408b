import base64
import gc
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

gc.set_threshold(100_000)  # at Python's 700, a quarter of the time goes to searching modules for garbage
# Hundreds of processes import the package, and each would compile it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Airflow reads these when it is first imported.
_HOME = Path(tempfile.mkdtemp(prefix="ckpt-tests-"))
for _name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "SLURM_", "SBATCH_", "MOSAICML_"))]:
    del os.environ[_name]
os.environ |= {
    "AIRFLOW_HOME": str(_HOME / "airflow"),
    "AIRFLOW__CORE__DAGS_FOLDER": str(_HOME / "dags"),
    "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode(),  # the same for our children
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    # The SDK's defaults are the vendor's hosts. Nothing listens on port 1.
    "MOSAICML_API_ENDPOINT": "http://127.0.0.1:1/graphql",
    "MOSAICML_MINT_ENDPOINT": "ws://127.0.0.1:1/shell",
    "MCLI_CONFIG_DIR": str(_HOME / "mcli"),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_CONFIG_FILE": str(_HOME / "aws"),
    "AWS_SHARED_CREDENTIALS_FILE": str(_HOME / "aws"),
}

import pytest  # noqa: E402
from airflow.sdk._shared.secrets_masker import reset_secrets_masker  # noqa: E402
from hypothesis import settings  # noqa: E402

pytest.register_assert_rewrite("tests.support")

from ckpt_provider._sandbox.repository import Repository  # noqa: E402
from ckpt_provider._sandbox.s3 import S3Sandbox  # noqa: E402
from ckpt_provider._sandbox.slurm import SlurmSandbox  # noqa: E402
from ckpt_provider._sandbox.sshd import SshSandbox  # noqa: E402
from tests.support.airflow import InlineAirflow, gather_dags  # noqa: E402
from tests.support.bucket import TOOLS, Bucket  # noqa: E402
from tests.support.folder_archive import archived_run  # noqa: E402
from tests.support.lanes import pytest_collection_modifyitems  # noqa: E402, F401
from tests.support.local_site import LocalSite  # noqa: E402
from tests.support.platform import Platform  # noqa: E402
from tests.support.seaweed import SeaweedSandbox  # noqa: E402
from tests.support.services import SERVICES, pytest_itemcollected  # noqa: E402, F401
from tests.support.site import Site  # noqa: E402
from tests.support.training_run import TrainingRun  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(_HOME)
    gc.freeze()  # spares the several full collections with which pytest and Python end


@pytest.fixture(autouse=True)
def no_secrets_of_earlier_tests():
    """For each new secret, Airflow compiles one pattern of all that it knows. A worker forgets them with each task."""
    reset_secrets_masker()


@pytest.fixture(scope="session")
def slurm():
    with SlurmSandbox(_HOME / "slurm") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def other_slurm(slurm):
    with SlurmSandbox(_HOME / "other", name="other", beside=slurm) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def forgetful_slurm():
    """No accounting, ended jobs leave the queue at once, and arrays are small."""
    limits = {"MinJobAge": 2, "MaxArraySize": 10}
    with SlurmSandbox(_HOME / "forgetful", name="forgetful", accounting=False, settings=limits) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def four_nodes():
    with SlurmSandbox(_HOME / "four", name="four", accounting=False, nodes=4) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def sshd():
    with SshSandbox(_HOME / "ssh", {}) as sandbox:
        yield sandbox


@pytest.fixture
def site(slurm, sshd, tmp_path, monkeypatch):
    with Site(slurm, sshd, tmp_path, monkeypatch) as made:
        yield made


@pytest.fixture
def forgetful_site(forgetful_slurm, sshd, tmp_path, monkeypatch):
    with Site(forgetful_slurm, sshd, tmp_path, monkeypatch) as made:
        yield made


@pytest.fixture
def four_node_site(four_nodes, sshd, tmp_path, monkeypatch):
    with Site(four_nodes, sshd, tmp_path, monkeypatch) as made:
        made.callback(four_nodes.restore_nodes)
        yield made


@pytest.fixture
def run(request, tmp_path):
    """A run's folder. It is on the cluster if the test uses any service, and otherwise needs none."""
    if SERVICES.intersection(request.fixturenames):
        yield TrainingRun(request.getfixturevalue("site"))
    else:
        with LocalSite(tmp_path) as site:
            yield TrainingRun(site)


@pytest.fixture
def archived(tmp_path):
    yield from archived_run(tmp_path)


@pytest.fixture(scope="session")
def minio():
    with S3Sandbox(_HOME / "minio", TOOLS / "minio") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def moto():
    with S3Sandbox(_HOME / "moto") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def seaweed():
    with SeaweedSandbox(_HOME / "seaweed") as sandbox:
        yield sandbox


@pytest.fixture
def bucket(minio, site, monkeypatch):
    made = Bucket(minio, monkeypatch)
    made.equip(site)
    return made


@pytest.fixture
def platform(tmp_path_factory, monkeypatch):
    with Platform(tmp_path_factory.mktemp("platform")) as stand_in:
        monkeypatch.setenv("AIRFLOW_CONN_MCLI_DEFAULT", json.dumps(stand_in.connection()))
        yield stand_in


@pytest.fixture(scope="session")
def repository():
    return Repository.create(_HOME / "a repository")


@pytest.fixture(scope="session")
def dags_folder():
    return gather_dags(_HOME / "dags")


@pytest.fixture(scope="session")
def inline(dags_folder):
    return InlineAirflow(dags_folder)
